"""The record of a training run."""

from dataclasses import dataclass, field
from os import PathLike
from typing import Any


@dataclass(repr=False)
class History:
    """`loss` holds each epoch's mean cost per example; `validation_loss` the cost after it."""

    loss: list[float] = field(default_factory=list)
    validation_loss: list[float] = field(default_factory=list)

    def latest(self) -> str:
        """The last epoch's losses, in words."""
        curves = (("loss", self.loss), ("validation", self.validation_loss))
        return ", ".join(f"{name} {losses[-1]:.4g}" for name, losses in curves if losses)

    def plot(self, path: str | PathLike[str] | None = None, *, ax: Any = None) -> Any:
        """Draw the losses with matplotlib, save the figure if given a path, and return its axes."""
        try:
            from matplotlib import figure, pyplot, ticker
        except ImportError as error:
            raise ImportError("History.plot needs matplotlib: pip install matplotlib") from error
        if ax is None:  # pyplot keeps its figures, to show them; one for a file need not be kept
            ax = (pyplot.figure if path is None else figure.Figure)(layout="constrained").subplots()
        for name, losses in (("training", self.loss), ("validation", self.validation_loss)):
            if losses:
                marker = "o" if len(losses) < 20 else None
                ax.plot(range(1, len(losses) + 1), losses, marker=marker, label=name)
        everything = self.loss + self.validation_loss
        if everything and 0 < 10 * min(everything) < max(everything):
            ax.set_yscale("log")
        ax.set(xlabel="epoch", ylabel="loss")
        ax.xaxis.set_major_locator(ticker.MaxNLocator("auto", integer=True, steps=[1, 2, 5, 10]))
        ax.grid(alpha=0.3)
        if self.validation_loss:
            ax.legend()
        if path is not None:
            ax.figure.savefig(path)
        return ax

    def __repr__(self) -> str:
        return f"<History of {len(self.loss):,} epochs{': ' if self.loss else ''}{self.latest()}>"
