"""The report's glossary. A report lists only the terms that it uses."""

import re

GLOSSARY = {
    "held-out": "Predicted by a model that was not trained on that row.",
    "fold": "One division of the rows into those that train a model and those that test it.",
    "loocv": "Leave-one-out cross-validation: each row, or group, is held out in turn.",
    "repeated": "Many random splits, each of which holds out a share of the rows.",
    "kfold": "The rows are dealt into parts, and each part is held out in turn.",
    "holdout": "Rows that were set aside at the start, to test the final model.",
    "rolling": "Each stretch of a series is forecast from the time before it.",
    "95% interval": "The range in which the true figure probably lies, given how few the rows are.",
    "RMSE": "The root of the mean squared error: a typical error, in the target's units.",
    "MSE": "The mean squared error.",
    "MAE": "The mean absolute error, which large errors sway less.",
    "R2": "The share of the target's variance that is predicted: 1 is perfect, and 0 is no better than the mean.",
    "bias": "The mean of predicted minus observed.",
    "SD": "Standard deviation.",
    "accuracy": "The share of rows that are given the right class.",
    "balanced accuracy": "The mean, over the classes, of the share of each that is found.",
    "log loss": "A score for probabilities, which punishes confident mistakes. Lower is better.",
    "AUC": "The chance that a row of a class gets a higher probability of it than another row does.",
    "brier": "The Brier score: the mean squared error of the probabilities. Lower is better.",
    "epoch": "One step of a network's training.",
    "validation": "Rows that are not trained on, but decide when a network's training stops.",
}


def find_glossary_terms(text: str) -> dict[str, str]:
    return {
        term: definition
        for term, definition in GLOSSARY.items()
        if re.search(rf"(?<![\w-]){re.escape(term)}s?\b", text)
    }
