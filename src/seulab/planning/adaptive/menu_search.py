"""Generate candidate menus that are informative wherever the posterior may come to be.

Random menus are mostly too easy or too hard. Each group of candidates is instead optimised for a
neighbourhood of one prior draw, by a random search that replaces one member at a time.
"""

from collections.abc import Sequence

import numpy as np

from seulab.arrays import BoolArray, IntArray
from seulab.model.menu_evaluator import DisplayedMenus
from seulab.planning.adaptive import information
from seulab.planning.adaptive.design import AdaptiveDesign

#: For each slot of a menu, the pool indices that it may hold.
type MenuTemplate = Sequence[IntArray]

GROUP_COUNT, GROUP_SIZE = 50, 10
#: The neighbourhoods' SDs, in turn, as fractions of the prior's.
_NEIGHBOURHOOD_SCALES = (1.0, 0.6, 0.45, 0.3, 0.3, 0.2, 0.2)
_DRAW_COUNT = 48
#: Each step of the search compares a menu with this many variants of it.
_VARIANT_COUNT = 100


def draw_menu(template: MenuTemplate, rng: np.random.Generator) -> list[int]:
    """Return a random menu of distinct members. The most restricted slots are filled first."""
    members: dict[int, int] = {}
    for slot in sorted(range(len(template)), key=lambda slot: len(template[slot])):
        while (member := int(rng.choice(template[slot]))) in members.values():
            continue
        members[slot] = member
    return [members[slot] for slot in range(len(template))]


def optimize_groups(
    design: AdaptiveDesign, templates: Sequence[MenuTemplate], rng: np.random.Generator
) -> list[list[int]]:
    """Improve each candidate of `design` within its template. A group's menus have one size."""
    points = design.prior.draw(rng, GROUP_COUNT * (_DRAW_COUNT + 1))
    mean, target_count = points.mean(axis=1, keepdims=True), design.target_count
    menus: list[list[int]] = []
    for group, draws in enumerate(np.split(points - mean, GROUP_COUNT, axis=1)):
        scale = _NEIGHBOURHOOD_SCALES[group % len(_NEIGHBOURHOOD_SCALES)]
        neighbours = mean + np.sqrt(1 - scale**2) * draws[:, :1] + scale * draws[:, 1:]
        coordinates = design.to_coordinates(neighbours)
        scores = (coordinates / (coordinates.std(axis=1, keepdims=True) + 1e-12))[
            np.argsort(~design.is_target, kind="stable")
        ]
        projection = information.build_projection(scores, target_count)
        values = design.coordinates.to_values(coordinates)
        # Each menu has its own mixture of the targets, since any may be left most uncertain.
        weights = rng.dirichlet(np.full(target_count, 0.3), GROUP_SIZE)[:, None]
        rows = slice(group * GROUP_SIZE, (group + 1) * GROUP_SIZE)
        members = design.members[rows, : len(templates[rows.start])]
        size = members.shape[1]
        for step in range(2 + 2 * size):
            is_replaced = np.ones(size, bool) if step < 2 else np.arange(size) == step % size
            variants = _draw_variants(members, templates[rows], is_replaced, rng)
            displayed = DisplayedMenus.from_members(variants.reshape(-1, size))
            probabilities = design.evaluator.compute_probabilities(values, displayed)
            squares = (information.compute_shifts(probabilities, projection) ** 2).sum(axis=1)
            gains = (weights * squares.reshape(GROUP_SIZE, _VARIANT_COUNT, -1)).sum(axis=2)
            gains[(np.diff(np.sort(variants)) == 0).any(axis=2)] = -np.inf
            members = variants[np.arange(GROUP_SIZE), gains.argmax(axis=1)]
        menus += members.tolist()
    return menus


def _draw_variants(
    members: IntArray,
    templates: Sequence[MenuTemplate],
    is_replaced: BoolArray,
    rng: np.random.Generator,
) -> IntArray:
    """Return menus x variants x slots. The first variant of each menu is the menu itself."""
    variants = members[:, None].repeat(_VARIANT_COUNT, axis=1)
    for menu_variants, template in zip(variants, templates, strict=True):
        for slot in np.flatnonzero(is_replaced).tolist():
            indices = rng.integers(len(template[slot]), size=_VARIANT_COUNT - 1)
            menu_variants[1:, slot] = template[slot][indices]
    return variants
