"""The report stage: write metrics.json, the report and its figures, and print a summary."""

from ..core.settings import Settings
from ..evaluation.scores import score_study
from ..evaluation.study import FINAL
from ..report import summary
from ..report.advice import build_advice
from ..report.choices import describe_choices
from ..report.classification import build_class_table
from ..report.files import build_report_files
from ..resampling import replace_slow_schemes
from ..runtime.errors import format_override, quote_argument
from ..runtime.serialization import write_atomic
from .console import print_lines, print_table
from .project import Project


def run(project: Project) -> None:
    study = project.load_study()
    scores = score_study(study)
    for name, content in build_report_files(study, scores).items():
        write_atomic(project.outputs / name, content)
    print_lines("")
    print_table(summary.build_score_table(study, scores))
    for table in filter(None, [build_class_table(study, scores), summary.build_curve_table(study, scores)]):
        print_lines("")
        print_table(table, (0, 4))
    print_lines("", *summary.describe_findings(study, scores), *describe_choices(study, scores))
    if scores[FINAL]["starts"] > 1:
        print_lines(summary.describe_starts(study, scores))
    print_lines(*summary.collect_warnings(study, scores), "The full report is outputs/report.html.")
    advice = build_advice(study, scores)
    if advice.is_usable and "blend" not in scores[FINAL]:
        print_lines(
            f"To see whether a blend of several kinds of model does better: {_format_auto_command(study.settings)}"
        )
    print_lines(advice.text)


def _format_auto_command(settings: Settings) -> str:
    """Return the command that compares `settings.recipe` with the recipe auto on the same folds."""
    schemes = format_override("schemes", replace_slow_schemes(settings.schemes))
    return f"heldout run {quote_argument(f'recipe={settings.recipe},auto')} {schemes}"
