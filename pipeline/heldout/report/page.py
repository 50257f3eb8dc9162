"""Building the report as one self-contained HTML page, and its SVG files."""

from base64 import b64encode
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from ..evaluation.scores import Scores
from ..evaluation.study import Study
from ..inspection.equation import build_equation_table
from ..inspection.outliers import build_outlier_table, build_worst_rows_table
from ..metrics.optimism import get_conservative
from . import summary
from .choices import build_blend_table, build_search_table
from .classification import build_class_table, describe_threshold
from .figures import render_figures
from .glossary import find_glossary_terms
from .methods import build_methods_paragraph
from .plotting import describe_row_scheme


@dataclass(frozen=True)
class Report:
    html: str
    figures: dict[str, str]  # SVG by file name


def render_template(template_name: str, **context: Any) -> str:
    loader = FileSystemLoader(Path(__file__).with_name("templates"))
    environment = Environment(
        loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters["base64"] = lambda text: b64encode(text.encode()).decode()
    return environment.get_template(template_name).render(**context)


def build_report(study: Study, scores: dict[str, Scores], show_inputs: bool = True) -> Report:
    figures = render_figures(study, scores, show_inputs)
    table, methods = summary.build_score_table(study, scores), build_methods_paragraph(study)
    texts = [*(cell for row in table for cell in row), *(rendered.caption for rendered in figures), methods]
    html = render_template(
        "report.html",
        study=study,
        answer=summary.build_summary(study, scores),
        cautions=summary.collect_warnings(study, scores),
        scores=table,
        blocks=get_conservative(study.full_size_results[study.primary_scheme])[1].block_description,
        relative=summary.describe_relative_errors(study, scores),
        minima=summary.describe_starts(study, scores),
        search=build_search_table(study, scores),
        blend=build_blend_table(study, scores),
        equation=build_equation_table(study.final.model),
        classes=build_class_table(study, scores),
        calling=describe_threshold(study, scores),
        curve=summary.build_curve_table(study, scores),
        pictures=figures,
        source=describe_row_scheme(study),
        worst=build_worst_rows_table(study),
        show_inputs=show_inputs,
        unusual=build_outlier_table(study.data) if show_inputs else [],
        columns=summary.build_column_table(study.data.metadata),
        methods=methods,
        terms=find_glossary_terms(" ".join(texts)),
    )
    return Report(html, {f"{rendered.name}.svg": rendered.svg for rendered in figures})
