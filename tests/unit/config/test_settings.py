import pytest

from heldout import UserError
from heldout.config.compose import load_project_settings
from heldout.config.overrides import parse_overrides, parse_sweep
from heldout.evaluation.study import get_fit_settings
from support import make_settings, replace_in_file


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"model__hiden": [3]}, "no setting 'model.hiden'. Did you mean 'model.hidden'"),
        ({"recipe": "baeys"}, "no recipe 'baeys'.*Did you mean 'bayes'"),
        ({"model__hidden": [0]}, "model.hidden cannot be 0"),
        ({"repeated__runs": "many"}, "repeated.runs cannot be 'many'"),
        ({"repeated__test": 0.9}, "leave no rows to train on"),
        ({"schemes": ["loo"]}, "schemes cannot be 'loo'"),
        ({"schemes": []}, "schemes cannot be"),
        ({"train__mu": float("nan")}, "train.mu cannot be nan"),
        ({"decide__scheme": "kfold"}, "not in schemes"),
        ({"tracking__experiment": "a/b"}, "tracking.experiment"),
    ],
)
def test_unknown_key_or_invalid_value_is_rejected(overrides, message):
    with pytest.raises(UserError, match=message):
        make_settings(**overrides)


def test_params_override_conf_unless_null(project):
    config_path = project / "conf" / "config.yaml"
    config_path.write_text(
        config_path.read_text().replace("patience: 6", "patience: 9").replace("runs: 1000", "runs: 7")
    )
    settings = load_project_settings(project)
    assert (settings.train.patience, settings.repeated.runs, settings.model.hidden) == (9, 12, (10,))
    config_path.write_text(config_path.read_text().replace("patience:", "patiense:"))
    with pytest.raises(UserError, match="patien"):
        load_project_settings(project)


def test_yaml_scalars_are_parsed_without_coercion_or_interpolation(project):
    (project / "params.yaml").write_text("data: {target: no, ignore: [y, 1, '${oc.env:HOME}']}\ntrain: {mu: 1e-5}\n")
    settings = load_project_settings(project)
    assert (settings.data.target, settings.data.ignore, settings.train.mu) == (
        ("no",),
        ("y", "1", "${oc.env:HOME}"),
        1e-5,
    )


def test_sweeps_follow_hydra_grammar():
    sweep = parse_sweep(["recipe=mlp,linear", "model.hidden=[2],[5,5]", "seed=range(2)"])
    assert len(sweep) == 8
    with pytest.raises(UserError, match="seed has no values"):
        parse_sweep(["seed=range(0)"])
    assert sweep[3] == {"recipe": "mlp", "model.hidden": [5, 5], "seed": 1}
    assert parse_sweep(["data.features=[a],[a,1.50]"]) == [{"data.features": ["a"]}, {"data.features": ["a", "1.50"]}]


@pytest.mark.parametrize("name", ["C6H6(GT)", "strength(MPa, megapascals)", "[Na+] mmol", "007", "é = 1", "${x}"])
def test_column_name_override_needs_no_quoting(name):
    assert parse_overrides([f"data.target={name}"]) == {"data.target": name}


def test_new_project_has_default_settings(cli, tmp_path):
    cli(tmp_path, "init", "study")
    assert load_project_settings(tmp_path / "study") == make_settings()


def test_missing_project_config_falls_back_to_package_defaults(project):
    (project / "conf" / "config.yaml").write_text("train:\n  patience: 9\n  epochs: ${train.batch_size}\n")
    (project / "conf" / "recipe" / "bayes.yaml").unlink()
    settings = load_project_settings(project)
    assert (settings.recipe, settings.train.patience, settings.train.epochs, settings.seed) == ("mlp", 9, 64, 0)
    assert load_project_settings(project, {"recipe": "bayes"}).train.bayes == "shared"


def test_project_recipe_overrides_packaged_recipe(project):
    replace_in_file(project / "conf" / "recipe" / "accurate.yaml", "  activation: elu\n", "")
    assert load_project_settings(project, {"recipe": "accurate"}).model.activation is None


def test_classification_only_setting_changes_fit_settings():
    for key, value in {"model.activation": "tanh", "train.class_decay": 2}.items():
        assert get_fit_settings(make_settings(**{key: value}), "final") != get_fit_settings(make_settings(), "final")
