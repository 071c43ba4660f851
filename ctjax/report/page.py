"""One self-contained HTML page, with its figures also beside it as SVG."""

import base64
import importlib
import io
from pathlib import Path
from typing import TYPE_CHECKING

import jinja2

from ctjax.data.files import StrPath, absolute, new_file
from ctjax.data.tables import write_csv
from ctjax.sweeping.results import Results, write_verdicts
from ctjax.sweeping.summary import answers

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_PAGES = {"denoise": "denoising"}
_STYLE = {
    "font.size": 9,
    "axes.titlesize": 9.5,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "figure.constrained_layout.use": True,
    "legend.frameon": False,
    "svg.hashsalt": "ctjax",  # the same results give the same file
    "text.parse_math": False,  # a user's names stay text
}


def render(workdir: StrPath) -> Path:
    """Draws report.html, figures/ and statistics.csv from a run's saved results, and returns the page's path.

    A study may add a package here under its name, with a `page.html` that extends base.html and a
    `content(results)` that gives its variables. Any other gets the plain page. Each opens with the verdicts:
    those of its content, or else of the results.
    """
    workdir = absolute(workdir)
    results = Results.load(workdir)
    try:
        html = _page(results, workdir)
    except (KeyError, IndexError, jinja2.UndefinedError) as error:
        raise ValueError(
            f"run.json, results.csv or arrays.npz in {workdir} is damaged: the report needs what they lack "
            f"({error}). Restore them, or repeat the command that made them."
        ) from error
    with new_file(workdir / "report.html") as draft:
        draft.write_text(html, "utf-8")
    return workdir / "report.html"


def _page(results: Results, workdir: Path) -> str:
    import matplotlib as mpl

    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("ctjax.report", "."), autoescape=True, undefined=jinja2.StrictUndefined
    )
    page = _PAGES.get(results.study, results.study)
    page = page if f"{page}/page.html" in templates.list_templates() else "plain"
    with mpl.rc_context(_STYLE):  # type: ignore[arg-type]
        content = importlib.import_module(f"ctjax.report.{page}").content(results)
        figures = {
            name: _embed(f, workdir / "figures" / f"{name}.svg")
            for name, f in content["figures"].items()
            if f
        }
    write_csv(workdir / "statistics.csv", content["statistics"])
    write_verdicts(workdir, verdicts := content.get("verdicts", results.verdicts))
    opening = {"opening": answers(verdicts), "partial": any(row.get("partial") for row in verdicts)}
    return templates.get_template(f"{page}/page.html").render(
        content | opening, figures=figures, results=results
    )


def _embed(figure: Figure, path: Path) -> str:
    svg = io.BytesIO()
    figure.savefig(svg, format="svg", dpi=130, metadata={"Date": None, "Creator": None})
    with new_file(path) as draft:
        draft.write_bytes(svg.getvalue())
    return "data:image/svg+xml;base64," + base64.b64encode(svg.getvalue()).decode()
