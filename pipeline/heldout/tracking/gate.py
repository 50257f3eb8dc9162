"""Applying the promotion gate to a logged run and the champion that it would replace."""

from collections.abc import Callable
from contextlib import suppress

from mlflow.entities import Run
from mlflow.entities.model_registry import ModelVersion

from ..core.settings import SelectionConfig, Settings
from ..deployment.promotion_policy import Gate, describe_holdout_bias, has_failed_holdout
from ..evaluation.ranking import RunEntry, has_same_folds, use_blocked_if_biased
from ..resampling import SCHEMES
from ..runtime.errors import UserError
from ..runtime.records import SchemeResult
from .artifacts import DamagedArtifactError
from .compare import get_run_ranking_schemes, load_entry, load_paired_entries
from .preflight import StoreError
from .store import Store, get_run_schemes
from .stored_runs import load_run_results
from .versions import find_source_run, load_version_model, load_version_settings

# Evaluates the given settings on a run's data and on its folds of the given scheme.
RefitFunction = Callable[[Store, Run, Settings, str], SchemeResult]


def evaluate_gate(
    store: Store, run: Run, champion: ModelVersion | None, selection: SelectionConfig, refit: RefitFunction | None
) -> Gate:
    """Check `run` against the gate. If `refit` is None, a `champion` on other data or folds is an objection."""
    # The holdout scheme ranks no runs, but the gate uses it if the run has no other scheme.
    gate, schemes = Gate(), get_run_ranking_schemes(run, selection.scheme) or get_run_schemes(run)
    entry = load_entry(store, run, schemes[0])
    gate.check_beats_naive(entry, selection)
    has_holdout = any(SCHEMES[scheme].scores_final_model for scheme in get_run_schemes(run))
    if has_holdout:
        results = load_run_results(store, run)
        if has_failed_holdout(results, schemes[0]):
            gate.failures.append("Its final model predicted the holdout rows clearly worse than the others.")
        gate.failures += filter(None, [describe_holdout_bias(results, schemes[0])])
    if run.data.metrics["final_diverged"]:
        gate.failures.append("Its final model diverged in training.")
    if champion is None:
        return gate

    title, method = f"the champion, version {champion.version}", "on the same folds"
    entries, champion_run = [entry], find_source_run(store, champion)
    if champion_run and champion_run.info.lifecycle_stage == "active":
        with suppress(DamagedArtifactError):  # the champion is then refitted
            entries = load_paired_entries(store, run, [champion_run], schemes)[1]
    if len(entries) < 2:
        if refit is None or gate.failures:
            gate.add_result(f"It was not compared with {title}, whose set-up would have to be refitted.", refit is None)
            return gate
        try:
            entries = _pair_with_refitted(store, run, entry, champion, schemes[0], refit)
            method = "refitted on the same folds"
        except StoreError:
            raise
        except UserError as error:
            gate.failures.append(f"It cannot be compared with {title}, whose set-up cannot be refitted. {error}")
            return gate
    gate.check_not_worse(entries[0], entries[1], f"{title}, {method}", selection)
    return gate


def _pair_with_refitted(
    store: Store, run: Run, entry: RunEntry, champion: ModelVersion, scheme: str, refit: RefitFunction
) -> list[RunEntry]:
    settings = load_version_settings(store, champion)
    # Use the champion model's input columns, not those that its settings would select from the current file.
    schema = load_version_model(store, champion).schema
    inputs = tuple(name for name in schema.input_names if name not in schema.target_names)
    data_config = settings.data.model_copy(update={"features": inputs or None, "ignore": () if inputs else ("*",)})
    champion_entry = RunEntry.from_result(
        entry.run_id, refit(store, run, settings.model_copy(update={"data": data_config}), scheme)
    )
    if not has_same_folds(entry.predictions, champion_entry.predictions):
        raise UserError("Its choice of columns gives other rows or folds.")
    return use_blocked_if_biased([entry, champion_entry])
