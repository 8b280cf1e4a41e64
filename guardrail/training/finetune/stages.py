"""Both stages as a fit sees them. The fast one is fitted first, and decides which lessons the deep one gets."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
from joblib import cpu_count

from guardrail._utils.arrays import Floats
from guardrail.detectors.deep import DeepStage
from guardrail.detectors.ldt.scorer import ConvolutionScorer
from guardrail.training.finetune.lessons import Lesson, Stack

# Passages of a lesson. The fast stage's distance is part of the deep one's, so lower ones seldom decide.
_MOST_READ = 2


class Stages(NamedTuple):
    fast: ConvolutionScorer
    deep: DeepStage | None = None

    def distances(self, lessons: Sequence[Lesson]) -> Floats:
        """Each lesson's distance, by the stage that decides it."""
        distances, _ = Stack(lessons).deciding(self.fast)
        if self.deep and (passed := self.past_gate(lessons)):
            distances[list(passed)], _ = Stack(list(passed.values())).deciding(self.deep)
        return distances

    def margins(self, lessons: Sequence[Lesson]) -> Floats:
        """How far each lesson lies on its own side. Negative is an error."""
        return self.distances(lessons) * np.array([lesson.side for lesson in lessons], np.float32)

    def past_gate(self, lessons: Sequence[Lesson]) -> dict[int, Lesson]:
        """The lessons that the deep stage reads, by their index, with its vectors in place of the fast stage's."""
        if self.deep is None or not lessons:
            return {}
        gate = self.deep.gate

        def read(lesson: Lesson) -> Lesson:
            distances = self.fast.distances(lesson.vectors)
            rows = [row for row in distances.argsort()[-_MOST_READ:].tolist() if distances[row] > gate]
            return lesson._replace(vectors=np.column_stack([list(map(lesson.deep_vector, rows)), distances[rows]]))

        passed = np.flatnonzero(Stack(lessons).deciding(self.fast)[0] > gate).tolist()
        worded = {index: lessons[index] for index in passed if lessons[index].words}
        with ThreadPoolExecutor(cpu_count()) as threads:  # the transformer releases the GIL
            return dict(zip(worded, threads.map(read, worded.values()), strict=True))
