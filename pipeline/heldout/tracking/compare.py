"""Finding the logged runs that share their data and folds, and so allow a paired comparison."""

from mlflow.entities import Run

from ..core.settings import SelectionConfig
from ..evaluation.ranking import Ranking, RunEntry, has_same_folds, rank_entries, use_blocked_if_biased
from ..resampling import get_ranking_schemes
from ..runtime import serialization
from .store import DATA_TAG, FORMAT_TAG, Store, get_run_schemes
from .stored_runs import load_run_result


def get_run_ranking_schemes(run: Run, preferred: str | None = None) -> list[str]:
    """Return the schemes that can rank `run` in order of preference, or only `preferred` if it is one of them."""
    schemes = get_ranking_schemes(get_run_schemes(run))
    return [preferred] if preferred and preferred in schemes else schemes


def load_entry(store: Store, run: Run, scheme: str) -> RunEntry:
    serialization.validate_format_version(int(run.data.tags[FORMAT_TAG]), f"The run {run.info.run_id[:8]}")
    return RunEntry.from_result(run.info.run_id, load_run_result(store, run, scheme))


def load_paired_entries(store: Store, first: Run, others: list[Run], schemes: list[str]) -> tuple[str, list[RunEntry]]:
    """Return the scheme that pairs the most runs, and the entries of `first` and the `others` paired with it."""
    same_data_runs = [run for run in others if run.data.tags[DATA_TAG] == first.data.tags[DATA_TAG]]
    best: tuple[str, list[RunEntry]] = ("", [])
    for scheme in schemes:
        if len(best[1]) <= len(same_data_runs):
            first_entry, *other_entries = (
                load_entry(store, run, scheme) for run in (first, *same_data_runs) if scheme in get_run_schemes(run)
            )
            entries = [
                first_entry,
                *(entry for entry in other_entries if has_same_folds(entry.predictions, first_entry.predictions)),
            ]
            best = max(best, (scheme, entries), key=lambda pair: len(pair[1]))
    return best[0], use_blocked_if_biased(best[1])


def rank_runs(store: Store, runs: list[Run], selection: SelectionConfig) -> list[Ranking]:
    """Return one ranking per set of paired runs, starting with that of `runs[0]`. Holdout-only runs are not ranked."""
    rankings, remaining = [], [run for run in runs if get_run_ranking_schemes(run)]
    while remaining:
        scheme, entries = load_paired_entries(
            store, remaining[0], remaining[1:], get_run_ranking_schemes(remaining[0], selection.scheme)
        )
        rankings.append(rank_entries(scheme, entries, selection))
        ranked_ids = {entry.run_id for entry in entries}
        remaining = [run for run in remaining if run.info.run_id not in ranked_ids]
    return rankings
