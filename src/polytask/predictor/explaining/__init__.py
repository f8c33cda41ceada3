"""Splits each row's prediction into the contributions of its columns."""

from polytask.predictor.explaining.tables import explain as explain
from polytask.predictor.explaining.tables import explain_chunks as explain_chunks
