"""NumPy's dispatch protocols and the ndarray methods, both served from one table of functions."""

import inspect
from collections.abc import Callable
from functools import cache
from typing import Any, TypeVar

import numpy as np

from tinygrad_bp import tree
from tinygrad_bp.errors import TraceError, UnsupportedError
from tinygrad_bp.ops import Operators

Function = TypeVar("Function", bound=Callable[..., Any])

# By NumPy's name: "sum", "linalg.solve", "add.reduce". SciPy's ufuncs go by their bare names.
FUNCTIONS: dict[str, Callable[..., Any]] = {}
_GIVES_VIEW: set[str] = set()


def implements(*names: str, view: bool = False) -> Callable[[Function], Function]:
    """Register a function under NumPy's names. `view` says that NumPy's result is a view."""

    def register(function: Function) -> Function:
        FUNCTIONS.update(dict.fromkeys(names, function))
        _GIVES_VIEW.update(names if view else ())
        return function

    return register


def call(name: str, args: tuple[Any, ...], kwargs: dict[str, Any], numpys: Any = None) -> Any:
    function = FUNCTIONS.get(name)
    if function is None or (kwargs and kwargs.get("out") is not None):
        return _on_constants(name, numpys, args, kwargs)
    kwargs.pop("out", None)
    try:
        result = function(*args, **kwargs)
    except TypeError:
        _check_arguments(name, function, args, kwargs)
        raise
    if result is NotImplemented:
        return _on_constants(name, numpys, args, kwargs)
    if name not in _GIVES_VIEW and hasattr(result, "_view"):
        # NumPy's result is a copy, so a write to ours must not reach an argument.
        result = +result if any(result is arg for arg in args) else type(result).of(result.node)
    return result


def _check_arguments(name: str, function: Any, args: Any, kwargs: dict[str, Any]) -> None:
    """Blame an argument that NumPy has and we lack, if there is one."""
    signature = inspect.signature(function)
    try:
        signature.bind(*args, **kwargs)
    except TypeError as error:
        raise UnsupportedError(
            f"np.{name} on a Value or Tensor: {error}. It takes {', '.join(signature.parameters)}; "
            "pass options by keyword, or pass x.data if no gradient should flow through it."
        ) from None


def _on_constants(name: str, numpys: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """NumPy's own function, provided that it loses no gradient."""
    leaves, structure = tree.flatten((args, kwargs))
    nodes: list[Any] = [leaf for leaf in leaves if isinstance(leaf, Operators)]
    written = tree.flatten([kwargs.get("out"), args[:1] if name in _WRITES_FIRST else None])[0]
    if numpys is None or any(
        x.tracked or x.traced or any(x is target for target in written) for x in nodes
    ):
        error = TraceError if any(x.traced for x in nodes) else UnsupportedError
        if written:
            raise error(
                f"np.{name} cannot write its result in place, as `array += tensor` and `out=` ask. "
                "Write `array = array + tensor`, or assign into a Tensor: `t[...] = result`."
            )
        cause = "needs complex numbers" if name.startswith("fft.") else "has no gradient here"
        raise error(
            f"np.{name} {cause}. Compose it of supported functions, make it an op with "
            "bp.primitive, or pass x.data if no gradient should flow through it."
        )
    plain = [np.array(x.node.value) if isinstance(x, Operators) else x for x in leaves]
    args, kwargs = tree.unflatten(structure, plain)
    return numpys(*args, **kwargs)


_WRITES_FIRST = {"copyto", "put", "putmask", "place", "put_along_axis", "fill_diagonal"}
_WRITES_FIRST |= {f"{name}.at" for name in ("add", "subtract", "multiply", "maximum", "minimum")}


@cache
def _name(function: Any) -> str:
    return f"{function.__module__}.{function.__name__}".removeprefix("numpy.")


def _method(name: str) -> Callable[..., Any]:
    def method(self: Any, *args: Any, **kwargs: Any) -> Any:
        return call(name, (self, *args), kwargs, getattr(np, name, None))

    method.__name__, method.__doc__ = name, f"`{name}(self, ...)`."
    return method


def _reflected(name: str) -> Callable[[Any, Any], Any]:
    return lambda self, other: call(name, (other, self), {})


class NumPyMethods(Operators):
    __slots__ = ()

    __pandas_priority__ = 5000  # above a DataFrame's, so that `frame * tensor` comes here

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **kwargs: Any) -> Any:
        name = ufunc.__name__ if method == "__call__" else f"{ufunc.__name__}.{method}"
        if method == "__call__" and kwargs and "out" not in kwargs:
            raise UnsupportedError(
                f"np.{name} takes no {', '.join(kwargs)} argument here; apply np.where or "
                ".astype to its result"
            )
        return call(name, args, kwargs, getattr(ufunc, method))

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        return call(_name(function), args, dict(kwargs), function)

    def reshape(self, *shape: Any, **kwargs: Any) -> Any:
        return call("reshape", (self, shape[0] if len(shape) == 1 else shape), kwargs)

    def transpose(self, *axes: Any) -> Any:
        return call("transpose", (self, axes[0] if len(axes) == 1 else axes or None), {})

    def flatten(self, order: str = "C") -> Any:
        return +self.ravel(order)

    def sort(self: Any, axis: int = -1, **options: Any) -> None:
        self[...] = call("sort", (self, axis), options)

    def compress(self, condition: Any, axis: int | None = None) -> Any:
        return call("compress", (condition, self, axis), {})

    real, imag = property(_method("real")), property(_method("imag"))
    T = property(transpose)
    mT = property(_method("matrix_transpose"))

    __and__, __rand__ = _method("bitwise_and"), _reflected("bitwise_and")
    __or__, __ror__ = _method("bitwise_or"), _reflected("bitwise_or")
    __xor__, __rxor__ = _method("bitwise_xor"), _reflected("bitwise_xor")
    __mod__, __rmod__ = _method("remainder"), _reflected("remainder")
    __floordiv__, __rfloordiv__ = _method("floor_divide"), _reflected("floor_divide")
    __divmod__, __rdivmod__ = _method("divmod"), _reflected("divmod")
    argpartition, searchsorted, choose = map(_method, ("argpartition", "searchsorted", "choose"))
    __invert__ = _method("invert")

    # NumPy also calls the elementwise ones on each entry of an object array.
    exp, exp2, expm1, log, log2, log10, log1p = map(
        _method, ("exp", "exp2", "expm1", "log", "log2", "log10", "log1p")
    )
    sin, cos, tan, arcsin, arccos, arctan, arctan2 = map(
        _method, ("sin", "cos", "tan", "arcsin", "arccos", "arctan", "arctan2")
    )
    sinh, cosh, tanh, arcsinh, arccosh, arctanh = map(
        _method, ("sinh", "cosh", "tanh", "arcsinh", "arccosh", "arctanh")
    )
    sqrt, cbrt, square, hypot, abs, fabs, rint, conj, conjugate = map(
        _method,
        ("sqrt", "cbrt", "square", "hypot", "absolute", "fabs", "rint", "conjugate", "conjugate"),
    )
    deg2rad, rad2deg, radians, degrees, logaddexp = map(
        _method, ("deg2rad", "rad2deg", "radians", "degrees", "logaddexp")
    )
    relu, sigmoid, softplus, gelu, softmax, log_softmax = map(
        _method, ("relu", "sigmoid", "softplus", "gelu", "softmax", "log_softmax")
    )
    sum, mean, max, min, prod, var, std, cumsum, cumprod = map(
        _method, ("sum", "mean", "max", "min", "prod", "var", "std", "cumsum", "cumprod")
    )
    all, any, argmax, argmin, argsort, nonzero, round, clip = map(
        _method, ("all", "any", "argmax", "argmin", "argsort", "nonzero", "round", "clip")
    )
    ravel, squeeze, swapaxes, repeat, take, diagonal, trace, dot, astype, copy = map(
        _method,
        "ravel squeeze swapaxes repeat take diagonal trace dot astype copy".split(),  # noqa: SIM905
    )
