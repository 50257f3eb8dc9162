"""The stacking learner. Cheap members are evaluated first; their errors decide which expensive ones are evaluated."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ...core.settings import Settings
from ...execution.runner import Runner
from ...metrics.autocorrelation import to_target_matrix
from ...resampling.inner import InnerConfig, build_inner_folds
from ...runtime.errors import UserError
from ...runtime.models.wrapped import BlendedModel, CalibratedModel
from ...runtime.options import ConfigSection
from ...runtime.records import Array, Dataset, FitResult, FoldModels, Folds, FoldSelection, Schema
from ...runtime.tasks import CLASSIFICATION, Task
from ...runtime.transforms import TRANSFORMS
from ...runtime.transforms.transform import TransformOptions
from ..boost import BoostingLearner
from ..forest import ForestLearner
from ..gp.learner import GaussianProcessLearner
from ..learner import Cost, Learner, RegisteredLearner
from ..linear import LinearLearner
from ..network.learner import NetworkLearner
from ..per_fold import PerFoldLearner
from ..preprocessed import PreprocessedLearner
from .pipelines import EMPTY_PIPELINE, Pipeline, is_spectrum, list_pipelines
from .trials import MAX_FIT_SECONDS, BlendMember, MemberTrials
from .weights import fit_blend_weights, fit_sharpening_exponent

PROXY_TUNING_ROWS = 300
LOGISTIC_PENALTIES = (1.0, 20.0)  # the blend weights select between these, which avoids a search
MAX_ERROR_RATIO = 1.5  # a model type or pipeline within this factor of the lowest MSE gets a further trial
LONG_BOOST_MAX_ERROR = 0.1  # unexplained variance fraction above which more trees would only fit noise
LONG_NETWORK_MAX_ERROR = 0.01  # unexplained variance fraction below which a larger network is evaluated
ITERATION_FACTOR, SIZE_FACTOR = 3, 1.5  # a further trial's multipliers of trees or epochs, and of leaves or units
SELECTIVE_GP_THRESHOLD = 12  # encoded input count above which gp.selective=true is also evaluated


class BlendConfig(ConfigSection):
    key = "blend"

    allow_training_data: bool


@dataclass(frozen=True)
class BlendLearner(PerFoldLearner, RegisteredLearner):
    config_class = BlendConfig

    options: BlendConfig
    linear: LinearLearner
    gp: GaussianProcessLearner
    network: NetworkLearner
    boost: BoostingLearner
    forest: ForestLearner
    step_options: TransformOptions
    inner: InnerConfig

    @classmethod
    def from_settings(cls, settings: Settings) -> "BlendLearner":
        inner, device = settings.get_section(InnerConfig), settings.compute.device
        return cls(
            settings.seed,
            settings.get_section(BlendConfig),
            LinearLearner(settings.seed, "ridge", "standard", device, inner, clip=settings.model.clip),
            GaussianProcessLearner.from_settings(settings),
            NetworkLearner.from_settings(settings.apply_candidate({"train.method": "lm"})),
            BoostingLearner.from_settings(settings),
            ForestLearner.from_settings(settings),
            {
                section.key: settings.get_section(section)
                for step in ("savgol", "pca")
                for section in TRANSFORMS[step].config_sections
            },
            inner,
        )

    @property
    def libraries(self) -> tuple[str, ...]:
        return (*self.gp.libraries, *self.boost.libraries, *self.forest.libraries)

    @property
    def fits_many_candidates(self) -> bool:
        return True

    @property
    def may_store_training_data(self) -> bool:
        return self.options.allow_training_data

    def get_used_settings(self, task: Task) -> dict[str, Any]:
        settings = self.inner.to_dotted_dict() | self.options.to_dotted_dict()
        for learner in (self.gp, self.network, self.boost, self.forest):
            settings |= learner.get_used_settings(task)
        for section in self.step_options.values():
            settings |= section.to_dotted_dict()
        return settings | {"train.method": "blend"}

    def estimate_cost(self, schema: Schema, row_count: float) -> Cost:
        """Estimate a typical fold: three pipelines for the Gaussian process, two for the network, one for the trees."""
        typical_members = [
            (self._build_linear_members(schema.task)[0], 3),
            (self._build_probe(), 3),
            (self._build_network(), 2),
            *((tree, 1) for tree in self._build_tree_members()),
        ]
        seconds = stored_bytes = 0.0
        for member, pipeline_count in typical_members:
            try:
                trial, final = (learner.estimate_cost(schema, row_count) for learner in (member.proxy, member.learner))
            except UserError:
                continue
            if trial.seconds <= MAX_FIT_SECONDS:
                seconds += pipeline_count * 0.8 * self.inner.folds * trial.seconds + final.seconds
                stored_bytes += final.stored_bytes
        return Cost(max(seconds, 0.1), stored_bytes + 1000 * len(schema.inputs))

    def fit_fold(self, train_data: Dataset, fold: Folds, runner: Runner) -> FitResult:
        seeds = self.derive_seeds(fold)
        trials = MemberTrials(train_data, build_inner_folds(train_data, self.inner, int(seeds[0])), runner)
        self._evaluate_members(trials)
        weights = _fit_output_weights(trials, np.random.default_rng(seeds[0]))
        selected = [(member, weight) for member, weight in zip(trials.members, weights, strict=True) if weight.any()]
        models = tuple(member.learner.fit(train_data, fold, runner).models for member, _ in selected)
        member_weights: dict[str, float] = {}
        for member, weight in selected:
            member_weights[member.name] = member_weights.get(member.name, 0.0) + float(weight.mean())
        blended: FoldModels = BlendedModel(train_data.schema, models, np.array([weight for _, weight in selected]))
        if train_data.schema.classes:
            observed = train_data.targets[trials.folds.get_held_out_indices()[1]]
            probabilities = to_target_matrix(train_data.schema, observed) + (
                np.array(trials.residuals) * weights[:, None]
            ).sum(axis=0)
            exponent = fit_sharpening_exponent(probabilities, observed[:, 0].astype(int))
            blended = CalibratedModel(train_data.schema, blended, exponent, np.zeros(train_data.schema.output_count))
        return FitResult(blended, seeds, selections=(FoldSelection(blend_weights=member_weights),))

    def describe_model(self, schema: Schema) -> str:
        gaussian_processes = "Gaussian processes, " if self.options.allow_training_data else ""
        return f"a blend whose candidates were linear models, {gaussian_processes}neural networks and trees"

    def describe_method(self, schema: Schema) -> str:
        return (
            "Inside each fold, their preprocessing was chosen, and their weights minimised the squared error, on "
            f"{self.inner.folds} inner folds of the training rows; the weights were not negative and summed to one."
        )

    def _evaluate_members(self, trials: MemberTrials) -> None:
        train_data, pipelines = trials.train_data, list_pipelines(trials.train_data)
        for steps in pipelines:
            for member in self._build_linear_members(train_data.schema.task):
                trials.evaluate_member(self._add_steps(steps, member))
        if is_spectral := is_spectrum(train_data):
            pipelines += [(*steps, "pca") for steps in pipelines]
        errors = {steps: trials.evaluate_member(self._add_steps(steps, self._build_probe())) for steps in pipelines}
        best, *others = sorted(pipelines, key=errors.__getitem__)
        if (
            train_data.schema.encoded_width > SELECTIVE_GP_THRESHOLD
            and not is_spectral
            and self.options.allow_training_data
        ):
            trials.evaluate_member(self._add_steps(best, self._build_gp(selective=True)))
        for steps in [best, *(steps for steps in others[:1] if errors[steps] <= MAX_ERROR_RATIO * errors[best])]:
            error = trials.evaluate_member(self._add_steps(steps, self._build_network()))
            if steps == best and error < LONG_NETWORK_MAX_ERROR and not train_data.schema.classes:
                trials.evaluate_member(self._add_steps(steps, self._build_long_network()))

        # Trees are invariant to power transforms of inputs, and are slow on hundreds of correlated inputs.
        steps = (
            min((steps for steps in pipelines if "pca" in steps), key=errors.__getitem__)
            if is_spectral
            else EMPTY_PIPELINE
        )
        boost, forest = (self._add_steps(steps, member) for member in self._build_tree_members())
        error = trials.evaluate_member(boost)
        if error <= MAX_ERROR_RATIO * trials.min_error:
            trials.evaluate_member(forest)
            if error < LONG_BOOST_MAX_ERROR and not train_data.schema.classes:
                trials.evaluate_member(self._add_steps(steps, self._build_long_boost(train_data.schema.task)))

    def _build_linear_members(self, task: Task) -> list[BlendMember]:
        if task != CLASSIFICATION:
            return [BlendMember("ridge", self.linear, self.linear)]
        learners = (replace(self.linear, solver="least_squares", penalty=penalty) for penalty in LOGISTIC_PENALTIES)
        return [BlendMember("logistic regression", learner, learner) for learner in learners]

    def _build_probe(self) -> BlendMember:
        """Return the member that is evaluated with every preprocessing pipeline, to rank the pipelines."""
        return self._build_gp() if self.options.allow_training_data else self._build_network()

    def _build_gp(self, **changes: Any) -> BlendMember:
        options = self.gp.options.model_copy(update=changes)
        proxy_options = options.model_copy(update={"tuning_rows": min(options.tuning_rows, PROXY_TUNING_ROWS)})
        return BlendMember(
            "Gaussian process", replace(self.gp, options=options), replace(self.gp, options=proxy_options)
        )

    def _build_network(self) -> BlendMember:
        return BlendMember(
            "networks", self.network, replace(self.network, spec=self.network.spec.with_updates({"members": 1}))
        )

    def _build_long_network(self) -> BlendMember:
        """Return a larger, longer-trained network. Initialisation dominates its error, so its proxy has two members."""
        spec = self.network.spec
        hidden = tuple(round(SIZE_FACTOR * units) for units in spec.model.hidden)
        long_spec = spec.with_updates({"hidden": hidden}, {"epochs": ITERATION_FACTOR * spec.train.epochs})
        proxy_spec = long_spec.with_updates({"members": min(2, spec.model.members)})
        return BlendMember("networks", replace(self.network, spec=long_spec), replace(self.network, spec=proxy_spec))

    def _build_tree_members(self) -> list[BlendMember]:
        return [BlendMember("boosted trees", self.boost, self.boost), BlendMember("forest", self.forest, self.forest)]

    def _build_long_boost(self, task: Task) -> BlendMember:
        changes = {
            "trees": ITERATION_FACTOR * self.boost.get_round_count(task),
            "leaves": round(SIZE_FACTOR * self.boost.options.leaves),
            "rows": 1.0,
        }
        # Row subsampling is disabled: a low-noise designed experiment needs every row in every tree.
        learner = replace(self.boost, options=self.boost.options.model_copy(update=changes))
        return BlendMember("boosted trees", learner, learner)

    def _add_steps(self, steps: Pipeline, member: BlendMember) -> BlendMember:
        if not steps:
            return member
        learners: list[Learner] = [
            PreprocessedLearner(self.seed, learner, steps, self.step_options) for learner in member[1:]
        ]
        return BlendMember(f"{member.name} after {' and '.join(steps)}", *learners)


def _fit_output_weights(trials: MemberTrials, rng: np.random.Generator) -> Array:
    """Return `[M, K]` weights: separate for each target, but shared by all classes so that probabilities sum to 1."""
    residuals, schema = np.array(trials.residuals), trials.train_data.schema
    group_ids = trials.train_data.group_ids[trials.folds.get_held_out_indices()[1]]
    if schema.classes:
        return np.tile(fit_blend_weights(residuals, group_ids, rng)[:, None], schema.output_count)
    return np.column_stack(
        [fit_blend_weights(residuals[..., [target]], group_ids, rng) for target in range(schema.output_count)]
    )
