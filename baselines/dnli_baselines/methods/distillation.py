"""Distillation: a re-calibrated teacher relabels the training set, and a new student learns those labels alone.

The student minimises -Σ teacher · ln student. It never sees the training set's own labels.
"""

from collections.abc import Callable
from typing import TypeVar

from dnli_bench.arrays import Distributions
from dnli_bench.tasks.inputs import Inputs

Student = TypeVar("Student")


def distil(
    training_texts: Inputs,
    recalibrated_teacher: Callable[[Inputs], Distributions],
    train_student: Callable[[Inputs, Distributions], Student],
) -> Student:
    soft_labels = recalibrated_teacher(training_texts)
    return train_student(training_texts, soft_labels)
