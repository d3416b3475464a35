"""Choose which candidates to race, and on how many images."""

from collections.abc import Callable

from weaklink.subject.calibration import race
from weaklink.subject.calibration.candidates import Candidate, Choice, Trust
from weaklink.subject.calibration.race import FEWEST_IMAGES, Race, Score
from weaklink.subject.calibration.survey import Survey
from weaklink.tasks.fit import CLEAR_LEAD

# No candidate is judged on fewer images than these, unless it is hopeless.
FIRST_ROUND = 16
# Accuracy at which a declared preprocessing needs no rival.
FLAWLESS = 0.97


class CandidateSearch:
    def __init__(self, data: Survey, the_race: Race, trust_labels: bool) -> None:
        self._data = data
        self._race = the_race
        self._trust = trust_labels

    def run(self, advance: Callable[[float], None]) -> list[Score]:
        """Races the candidates, and returns the scores of those that stay in to the end.

        Trying every combination would be slow. So every scaling is tried at the likeliest geometry,
        and then whatever differs from a leader on one axis, until the leaders have no such
        neighbour left.
        """
        colours = list(self._data.colours)
        geometry = self._data.geometries[0]
        first = Candidate(*colours[0], geometry)
        if self._needs_no_rival(first):
            return self._rounds([first], len(self._race.rows))
        colours += self._estimated_colours()
        field = [Candidate(*pair, geometry) for pair in colours]
        for images in (FIRST_ROUND, len(self._race.rows)):
            while True:
                results = self._rounds(field, images)
                advance(1)
                if not (
                    untried := [x for x in self._neighbours(results, colours) if x not in field]
                ):
                    break
                field += dict.fromkeys(untried)
        return results

    def _needs_no_rival(self, first: Candidate) -> bool:
        if len(self._data.colours) == len(self._data.geometries) == 1:
            return True
        if first.preprocessing is None and self._trust:
            return True
        if not all(choice.origin for choice in first.choices):
            return False
        (result,) = self._race.run([first], FEWEST_IMAGES)
        return bool(result.accuracy >= FLAWLESS and len(result.right) >= 2 * FIRST_ROUND)

    def _estimated_colours(self) -> list[tuple[Choice, Choice]]:
        candidate = Candidate(*self._data.colours[-1], self._data.geometries[0])
        if not (preprocessing := candidate.preprocessing):
            return []
        rows = self._race.rows[:FEWEST_IMAGES].tolist()
        reader = self._data.reader
        with self._data.undecided(None):
            reader.fit_ahead(rows, preprocessing)
        return self._data.choices.estimated([reader.fitted(row, preprocessing) for row in rows])

    def _rounds(self, candidates: list[Candidate], most_images: int) -> list[Score]:
        """Double the images in each round, and drop the candidates that can no longer win."""
        images = FIRST_ROUND
        results = self._race.run(self._race.without_hopeless(candidates), images)
        while images < most_images:
            images *= 2
            results = self._race.run(self._hopeful(results), images)
        return results

    def _hopeful(self, results: list[Score]) -> list[Candidate]:
        best = race.favourite(results)
        most_images = len(self._race.rows)
        return [x.candidate for x in results if race.may_yet_win(best, x, most_images)]

    def _neighbours(
        self, results: list[Score], colours: list[tuple[Choice, Choice]]
    ) -> list[Candidate]:
        best = race.favourite(results)
        geometries = self._data.geometries
        likeliest = min(results, key=lambda result: result.loss)
        is_declared = all(choice.origin for choice in best.candidate.choices)
        if is_declared and best.loss - likeliest.loss < CLEAR_LEAD:
            # A rival that only leads by chance is not worth trying in every geometry.
            likeliest = best
        found = [
            Candidate(x.candidate.scaling, x.candidate.order, geometry)
            for x in (best, likeliest)
            for geometry in geometries
        ]
        if likeliest.accuracy < 2 * likeliest.chance:
            return found + [
                Candidate(*pair, geometry) for pair in colours for geometry in geometries[:2]
            ]
        found += [Candidate(*pair, best.candidate.geometry) for pair in colours]
        if (geometry := likeliest.candidate.geometry).trust < Trust.RARE:
            found += [Candidate(x.scaling, x.order, geometry) for x in self._hopeful(results)]
        return found
