"""A `graphviz.Digraph` that needs no `dot` program: pygraphviz's wheel holds the layout engine."""

import html
import io
import os
import re
import tempfile
import threading
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, redirect_stderr, suppress
from pathlib import Path
from typing import Any, TypeAlias

import graphviz

FilePath: TypeAlias = str | os.PathLike[str]

FORMATS = ("svg", "png", "pdf", "jpg", "jpeg", "gif", "eps", "ps", "dot", "gv")
_UNPRINTABLE = re.compile("[\x00-\x09\x0b-\x1f\x7f\ud800-\udfff\ufffe\uffff]")
_one_at_a_time = threading.Lock()  # Graphviz keeps its state in globals


class Digraph(graphviz.Digraph):  # type: ignore[misc]
    """`pipe`, `render`, `view` and notebook display work as in the `graphviz` package."""

    def write(self, path: FilePath) -> None:
        """Save the picture, and nothing else, in the format that the path's suffix names."""
        path = Path(path)
        format = path.suffix[1:].lower()
        if format not in FORMATS:
            raise ValueError(
                f"cannot tell a picture format from {path.name!r}: "
                f"end the name with one of .{', .'.join(FORMATS)}"
            )
        picture = self.source.encode() if format in ("dot", "gv") else self.pipe(format=format)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(picture)

    def measure(self) -> list[tuple[float, float]]:
        """The width and the height in points of the whole picture, and then of each node."""
        lines = [line.split() for line in self.pipe(format="plain", encoding="utf-8").split("\n")]
        sizes = [lines[0][2:4], *(line[4:6] for line in lines if line[:1] == ["node"])]
        return [(72 * float(width), 72 * float(height)) for width, height in sizes]

    # These three are where the `graphviz` package would start `dot`.

    def _pipe_lines(self, engine: str, format: str, lines: Iterable[str], **_: Any) -> bytes:
        import pygraphviz

        with _one_at_a_time, _graphviz_messages() as messages:
            try:
                graph = pygraphviz.AGraph(string="".join(lines))
                return bytes(graph.draw(format=format, prog=engine))
            except (TypeError, ValueError) as error:
                failure = error
        reason = b"".join(messages).decode(errors="replace").strip() or failure
        raise ValueError(f"Graphviz could not draw the graph as {format}: {reason}") from failure

    def _pipe_lines_string(self, *args: Any, encoding: str, **_: Any) -> str:
        return self._pipe_lines(*args).decode(encoding)

    def _render(self, engine: str, format: str, source: str, **options: Any) -> str:
        outfile = Path(options["outfile"] or f"{source}.{format}")
        if options["raise_if_result_exists"] and outfile.exists():
            raise graphviz.FileExistsError(f"output file exists: {os.fspath(outfile)!r}")
        outfile.write_bytes(self._pipe_lines(engine, format, self))
        return os.fspath(outfile)


def literal(text: object) -> str:
    """Text for an HTML-like label, which Graphviz then draws exactly as it is."""
    printable = _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], str(text))
    escaped = html.escape(printable, quote=False).replace("\\", "\\\\").replace("]", "&#93;")
    return escaped.replace("\n", "<br/>") or " "


@contextmanager
def _graphviz_messages() -> Iterator[list[bytes]]:
    """Collect what Graphviz prints, which is only of use when it fails."""
    messages: list[bytes] = []
    # If stderr is closed, as under pythonw, the log may itself get its number.
    with tempfile.TemporaryFile() as log, redirect_stderr(io.StringIO()), ExitStack() as restore:
        with suppress(OSError):
            stderr = os.dup(2)
            restore.callback(os.close, stderr)
            restore.callback(os.dup2, stderr, 2)
            os.dup2(log.fileno(), 2)
        yield messages
        log.seek(0)
        messages += [line for line in log if not line.startswith(b"Fontconfig warning")]
