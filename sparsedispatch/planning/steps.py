"""What a plan finds."""

import attrs

from .. import markup
from ..core.decision import call_text
from ..core.events import Event, advice_lines, text_table
from ..errors import format_bytes


@attrs.frozen(kw_only=True)
class Step(Event):
    """A planned call. Its counts are upper bounds for as long as no nan or inf arises."""

    over_limit: bool  # a real run would, or for a sparse result may, raise DensifyError here
    live_bytes: int = 0  # all array memory while the call runs

    @property
    def stored(self) -> int:
        """The elements that the result stores."""
        return self.output.stored

    @property
    def nbytes(self) -> int:
        """The bytes of the result's values and indices."""
        return self.output.nbytes

    def __str__(self) -> str:
        line = self._line("Would make")
        return f"{line} This is past densify_limit." if self.over_limit else line


@attrs.frozen(repr=False, eq=False)
class Plan:
    """The calls that a function would make, and the most array memory that it would hold at once."""

    events: list[Step]
    peak_bytes: int

    @property
    def fallbacks(self) -> list[Step]:
        """The steps that would make something dense."""
        return [step for step in self.events if step.is_fallback]

    @property
    def over_limit(self) -> list[Step]:
        """The steps that would pass ``densify_limit``."""
        return [step for step in self.events if step.over_limit]

    def _rows(self) -> list[tuple[str, ...]]:
        rows: list[tuple[str, ...]] = [
            ("where", "mode", "call", "result", "stored", "bytes", "made dense", "in use", "")
        ]
        for step in self.events:
            made_dense = format_bytes(step.densified_bytes) if step.is_fallback else ""
            sizes = f"{step.stored:,}", format_bytes(step.nbytes), made_dense, format_bytes(step.live_bytes)
            mark = "past densify_limit" if step.over_limit else ""
            rows.append(
                (step.where, step.mode, call_text(step.op, step.inputs), str(step.output), *sizes, mark)
            )
        return rows

    def _summary(self) -> str:
        peak = format_bytes(self.peak_bytes)
        return f"calls: {len(self.events)}, fallbacks: {len(self.fallbacks)}, peak memory: at most {peak}"

    def __repr__(self) -> str:
        return "\n".join((text_table(self._rows()), self._summary(), *advice_lines(self.events)))

    def _repr_html_(self) -> str:
        return markup.render("calls.html", rows=self._rows(), events=self.events, summary=self._summary())
