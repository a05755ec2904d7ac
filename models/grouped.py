"""The hierarchical Dirichlet process mixture."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from stickbreak.models import concentration as settings
from stickbreak.models.base import InputError
from stickbreak.models.hierarchy import Grouping, Hierarchy, ungroup
from stickbreak.models.mixture import DPMixture, Groups, PreparedMixture


@dataclass(frozen=True, eq=False)
class HDPMixture(DPMixture):
    """Clusters shared between groups, each with its own weights. `model(data)` is a NumPyro program.

    The data are a list of groups, or a data frame with a group column.

    Args:
        family, concentration, truncation, columns: as for `DPMixture`.
        group: the column that names the groups, or for nested groups several, outermost first.
        group_concentration: how closely a group's weights follow its parent's. A number fixes it, and a NumPyro
            distribution is its prior. The default is Gamma(2, 0.5).
        per_group: whether each group learns its own concentration, rather than each level.
    """

    discount: float = field(default=0.0, init=False)
    expected_clusters: None = field(default=None, init=False)
    group: str | Sequence[str] = field(default="group", kw_only=True)
    group_concentration: Any = field(default=None, kw_only=True)
    per_group: bool = field(default=False, kw_only=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        settings.check("group_concentration", self.group_concentration)
        names = tuple(map(str, self.group if isinstance(self.group, list | tuple) else [self.group]))
        modelled = self.columns or self.family.named_columns() or ()
        if not names or len({*names, *modelled}) < len(names) + len(modelled):
            raise InputError("group must name one or more distinct columns, none of them modelled")
        object.__setattr__(self, "group", names)

    def __repr__(self) -> str:
        prior = f"group_concentration={settings.show(self._group_concentration())}{' per group' * self.per_group}"
        return f"H{super().__repr__()[:-1]}, {prior})"

    def _group_concentration(self) -> Any:
        return settings.resolve(self.group_concentration, settings.gamma_prior(2, 0.5))

    def prepare(self, data: Any) -> PreparedMixture:
        if isinstance(data, PreparedMixture):
            return data
        table, labels = ungroup(data, self.group)
        grouping = Grouping.of(labels)
        places, _, rows = grouping.locate(labels)
        return self.with_groups(super().prepare(table), Groups(grouping, rows[places]))

    def with_groups(self, pooled: PreparedMixture, groups: Groups) -> PreparedMixture:
        hierarchy = Hierarchy(groups.names.parents(), self._group_concentration(), bool(self.per_group))
        return replace(pooled, program=replace(pooled.program, hierarchy=hierarchy), groups=groups)
