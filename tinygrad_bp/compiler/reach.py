"""Finding the outer state that a function can reach: globals, closures, attributes, containers."""

import gc
import random
import sys
from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from types import CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from tinygrad_bp.errors import TraceError
from tinygrad_bp.ops import Op, Operand

MAX_OBJECTS = 200_000

ATOMS = (type(None), bool, int, float, complex, str, bytes, range, np.generic, np.dtype)
GENERATORS = (np.random.Generator, np.random.RandomState, np.random.BitGenerator, random.Random)

# Their functions are trusted to depend on their arguments alone.
_LIBRARIES = sys.stdlib_module_names | {"tinygrad_bp", "numpy", "scipy", "pandas", "sklearn"}
_LIBRARIES |= {"matplotlib", "torch", "jax", "mpi4py", "rich", "tqdm", "_pytest", "pytest"}
# Their objects hold nothing that a model computes with.
_PLUMBING = {"logging", "threading", "_thread", "_io", "weakref", "typing", "re", "_abc", "_pytest"}
_DYNAMIC_ACCESS = {"getattr", "vars", "__dict__", "asdict", "astuple", "attrgetter"}


class Opaque:
    """An object of this library whose contents never change what a function computes."""


class Place(NamedTuple):
    """Something that holds references. With `names`, only those entries of a dict count."""

    path: str
    holder: Any
    names: list[str] | None = None


class Reach:
    """Attributes of the user's objects and modules count only if some reachable code names them."""

    def __init__(self, roots: Sequence[Any]) -> None:
        self.places: list[Place] = []
        self.owners: list[Any] = []  # instances, and the dicts of classes
        self.namespaces: dict[int, Place] = {}  # the dicts of modules and classes, by id
        self.arrays: dict[int, tuple[str, Any]] = {}
        self.generators: list[Any] = [np.random.mtrand._rand, random._inst]
        self.iterators: list[str] = []
        self.names: set[str] = set()
        self._unnamed: dict[str, list[Place]] = defaultdict(list)
        self._seen: dict[int, Any] = {}
        self._queue = deque((getattr(root, "__name__", "an argument"), root) for root in roots)
        while self._queue:
            path, x = self._queue.popleft()
            if not isinstance(x, ATOMS) and id(x) not in self._seen:
                self._seen[id(x)] = x
                self._visit(path, x)
                if len(self._seen) + len(self._queue) > MAX_OBJECTS:
                    raise TraceError(
                        f"the function can reach more than {MAX_OBJECTS:,} objects, through "
                        f"`{path}` among others. Pass the data that it needs as array arguments."
                    )

    def _visit(self, path: str, x: Any) -> None:
        kind = type(x)
        if (
            isinstance(x, Operand | Op | Opaque | CodeType | np.ufunc)
            or _package(kind) in _PLUMBING
        ):
            return
        if isinstance(x, FunctionType):
            self._function(x)
        elif isinstance(x, ModuleType):
            if x.__name__.partition(".")[0] not in _LIBRARIES:
                self._namespace(path, vars(x))
        elif isinstance(x, type):
            for base in x.__mro__:
                if _package(base) not in _LIBRARIES and id(base.__mro__) not in self._seen:
                    self._seen[id(base.__mro__)] = base.__mro__
                    self._class(base)
        elif isinstance(x, GENERATORS):
            self.generators.append(x)
        elif isinstance(x, np.ndarray) or (_package(kind) == "pandas" and hasattr(x, "__array__")):
            self.arrays[id(x)] = path, x
            if isinstance(x, np.ndarray) and x.dtype == object:
                self._queue.extend((path, entry) for entry in x.flat)
        elif isinstance(x, Iterator) and _package(kind) in _LIBRARIES:
            self.iterators.append(path)
        else:
            self._object(path, x)

    def _function(self, function: Any) -> None:
        if getattr(function, "compiled", None) is not None:
            self._queue.append((function.__name__, function.__wrapped__))
            return
        for name, cell in zip(
            function.__code__.co_freevars, function.__closure__ or (), strict=True
        ):
            self._queue.append((name, cell))
        if function.__globals__.get("__name__", "").partition(".")[0] in _LIBRARIES:
            return
        defaults = (function.__defaults__, function.__kwdefaults__)
        self._queue.extend((f"a default of {function.__name__}", x) for x in defaults)
        names, texts = _names_in(function.__code__)
        space = self.namespaces.setdefault(
            id(function.__globals__), Place("", function.__globals__, [])
        )
        for name in names & function.__globals__.keys():
            self._follow(space, name)
        self._learn(names | texts)
        if vars(function):
            self._attributes(Place(function.__name__, vars(function), []))

    def _class(self, kind: type) -> None:
        (attributes,) = gc.get_referents(vars(kind))  # the dict behind the read-only proxy
        self._namespace(kind.__name__, attributes)
        self.owners.append(attributes)
        # Python and this library call these without any user's code naming them.
        for name, x in attributes.items():
            implicit = name.startswith("__") and name not in ("__init__", "__repr__", "__new__")
            if isinstance(x, FunctionType) and (implicit or name in ("forward", "update")):
                self._follow(self.namespaces[id(attributes)], name)

    def _namespace(self, path: str, entries: dict[str, Any]) -> None:
        self._offer(self.namespaces.setdefault(id(entries), Place(path, entries, [])))

    def _attributes(self, place: Place) -> None:
        self.places.append(place)
        self._offer(place)

    def _offer(self, place: Place) -> None:
        for name in list(place.holder):
            if name in self.names or not self.names.isdisjoint(_DYNAMIC_ACCESS):
                self._follow(place, name)
            else:
                self._unnamed[name].append(place)

    def _learn(self, names: set[str]) -> None:
        self.names |= names
        for name in names if names.isdisjoint(_DYNAMIC_ACCESS) else list(self._unnamed):
            for place in self._unnamed.pop(name, ()):
                self._follow(place, name)

    def _follow(self, place: Place, name: str) -> None:
        assert place.names is not None
        if name not in place.names and name not in ("__builtins__", "__loader__", "__spec__"):
            place.names.append(name)
            self._queue.append((f"{place.path}.{name}" if place.path else name, place.holder[name]))

    def _object(self, path: str, x: Any) -> None:
        kind = type(x)
        self._queue.append((path, kind))
        attributes = getattr(x, "__dict__", None) if kind.__dictoffset__ else None
        if isinstance(attributes, dict):
            self.owners.append(x)
            self._seen[id(attributes)] = attributes
            if all(_package(base) not in _LIBRARIES for base in kind.__mro__[:-1]):
                self._attributes(Place(path, attributes, []))
            else:
                self.places.append(Place(path, attributes))
                self._queue.extend((f"{path}.{name}", value) for name, value in attributes.items())
        if isinstance(x, dict):
            self._queue.extend((f"{path}[{key!r:.20}]", value) for key, value in x.items())
        elif not (held := contents(x)) and not isinstance(x, list | set | deque | bytearray):
            if kind.__name__ != "cell":
                return
        else:
            self._queue.extend((path, value) for value in held if not isinstance(value, ATOMS))
        if kind not in (tuple, frozenset) and kind.__name__ not in (
            "method",
            "builtin_function_or_method",
        ):
            self.places.append(Place(path, x))


def contents(x: Any) -> list[Any]:
    """What an object holds, apart from its `__dict__`."""
    if isinstance(x, dict):
        return [part for entry in x.items() for part in entry]
    if isinstance(x, list | tuple | set | frozenset | deque | bytearray):
        return list(x)
    if _package(type(x)) in _LIBRARIES:
        own = vars(x) if type(x).__dictoffset__ and hasattr(x, "__dict__") else {}
        skipped = {id(own), id(type(x)), *map(id, own.values())}
        return [part for part in gc.get_referents(x) if id(part) not in skipped]
    return [getattr(x, name, None) for name in slot_names(x)]


def slot_names(x: Any) -> list[str]:
    descriptors = [item for base in type(x).__mro__ for item in vars(base).items()]
    return [name for name, value in descriptors if type(value).__name__ == "member_descriptor"]


def _package(kind: type) -> str:
    return str(getattr(kind, "__module__", "")).partition(".")[0]


def _names_in(code: CodeType) -> tuple[set[str], set[str]]:
    """The global and attribute names in `code` and the code nested in it, and its strings."""
    names: set[str] = set()
    texts: set[str] = set()
    stack = [code]
    while stack:
        code = stack.pop()
        names.update(code.co_names)
        texts.update(x for x in code.co_consts if isinstance(x, str))
        stack.extend(x for x in code.co_consts if isinstance(x, CodeType))
    return names, texts
