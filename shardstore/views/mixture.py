"""`Mixture`: rows from several views, in set shares."""

import copy
import math
import numbers
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence, Sized
from functools import cached_property, partial
from types import MappingProxyType
from typing import Any, Self

import numpy as np
from xxhash import xxh3_64_intdigest

from shardstore.checks import check_choice, check_flag, check_int
from shardstore.errors import OptionError, warn
from shardstore.lanes import Lanes
from shardstore.order import hash64, permute, unpermute
from shardstore.ranges import offsets_of
from shardstore.read.rows import RowReader
from shardstore.read.store import Store
from shardstore.views.base import Batch, Spans, View, check_unchanged
from shardstore.views.course import Course
from shardstore.views.epoch import SharedEpoch, have_accelerate_pass_epochs
from shardstore.views.quota import Quota
from shardstore.views.sampler_watch import SamplerWatch
from shardstore.wording import join_names

Weights = Mapping[str, float] | Sequence[float]
Stages = list[tuple[int, dict[str, float]]]
SOURCE_IDS = "source_ids"
_SAMPLED_TOKENS = 1 << 24  # of each source, to find how many tokens of a row are scored
_LEAST_SAMPLED_ROWS = 2048


def _same_shares(weights: dict[str, float], other: dict[str, float]) -> bool:
    total, other_total = sum(weights.values()), sum(other.values())
    names = weights | other
    return all(math.isclose(weights.get(name, 0) / total, other.get(name, 0) / other_total) for name in names)


def _tokenizer_of(stores: list[Store]) -> str | None:
    """Return the fingerprint of the first tokenizer that these stores record."""
    return next((entry.fingerprint for store in stores if (entry := store.reader.index.tokenizer)), None)


def _stores_held_by(view: View) -> list[Store]:
    """Find the stores among the attributes of a user's own view, which doesn't say what it reads."""
    stores = []
    for attribute in vars(view.without_transforms()).values():
        if isinstance(attribute, Store):
            stores.append(attribute)
        elif isinstance(attribute, View):
            stores += attribute.backing_stores()
    return stores


def _by_first_row(weights: Any) -> list[tuple[int, Any]]:
    """Return each stage's first row and its weights, in order.

    >>> _by_first_row({"web": 3, "code": 1})
    [(0, {'web': 3, 'code': 1})]
    >>> _by_first_row({"800": [0, 1], "0": [3, 1]})  # as JSON gives the stages back
    [(0, [3, 1]), (800, [0, 1])]
    """
    if not isinstance(weights, Mapping) or not weights:
        return [(0, weights)]
    stages = {}
    for row, shares in weights.items():
        if isinstance(row, str) and not (row.isdecimal() and isinstance(shares, Mapping | list | tuple)):
            return [(0, weights)]
        first_row = check_int("A stage's first row", int(row) if isinstance(row, str) else row, 0)
        if first_row in stages:
            raise OptionError(f"Two stages start at row {first_row:,}.")
        stages[first_row] = shares
    if 0 not in stages:
        raise OptionError(f"The first stage must start at row 0; the stages start at {join_names(stages)}.")
    return sorted(stages.items())


def scored_in_a_row(view: View) -> float:
    """Return the mean number of scored tokens in a row: of all rows if they are few, and else of a fixed sample."""
    count = min(len(view), max(_SAMPLED_TOKENS // view.seq_len, _LEAST_SAMPLED_ROWS))
    indices = np.sort(permute(np.arange(count), len(view), hash64(0)))
    return view.count_scored_targets(view.locate(indices, 0)) / count


def _in_rows(weights: dict[str, float], scored: dict[str, float]) -> dict[str, float]:
    """Turn shares of the scored tokens into shares of the rows. Rounding keeps a small change from making a new order.

    >>> _in_rows({"chat": 1, "web": 1}, scored={"chat": 250, "web": 1000})
    {'chat': 0.004, 'web': 0.001}
    """
    if unscored := [name for name, weight in weights.items() if weight and not scored[name]]:
        raise OptionError(f"{join_names(unscored)} has no scored tokens to give. Give it the weight 0.")
    return {name: weight and float(f"{weight / scored[name]:.4g}") for name, weight in weights.items()}


def _warn_of_framing(sources: Mapping[str, View]) -> None:
    """Warn if the sources put different ids around their documents."""
    names_by_framing: dict[str, str] = {}
    for name, view in sources.items():
        for store in view.backing_stores():
            if store.reader.has_known_framing:
                framing = store.reader.framing
                names_by_framing.setdefault(f"{framing.prefix} before a document and {framing.suffix} after it", name)
    if len(names_by_framing) > 1:
        sides = "; ".join(f"{name} has the ids {framing}" for framing, name in names_by_framing.items())
        warn(
            f"The sources of this Mixture are framed differently: {sides}. A model can tell them apart by that, and "
            "learns two ways to begin or end a text. Build them with the same --bos and --eos."
        )


def _name_key(name: str) -> int:
    """Return a hash of a source's name. Its order depends on that, and not on its place among the others."""
    return xxh3_64_intdigest(name.encode())


def _in_epochs(indices: np.ndarray, first: int, stop: int, length: int) -> tuple[np.ndarray, np.ndarray]:
    """Pair each index with each epoch of a source of `length` rows, from its draw `first` to its draw `stop`."""
    epochs = np.arange(first // length, -(-stop // length))
    return np.tile(indices, len(epochs)), epochs.repeat(len(indices))


class Mixture(View):
    """One endless stream, in which each source runs through its own shuffled epochs and gets its quota of the rows.

    `weights` are shares of rows, by name or in the sources' order. For stages, give `{first_row: weights}`, starting
    at 0. `rows` is the length of one epoch of the mixture: by default, that of all sources together.

    With `weigh_by="scored_tokens"`, the weights are shares of the tokens that take loss. With `source_ids=True`, each
    row has the field `source_ids`, which is the place of its source in `sources`.
    """

    # These two are set by the Loader, and aren't public.
    lanes: Lanes | None = None
    courses: Mapping[str, Course] = MappingProxyType({})

    def __init__(
        self,
        sources: Mapping[str, View],
        weights: Weights | Mapping[int, Weights] | Mapping[str, Weights],
        seed: int = 0,
        *,
        rows: int | None = None,
        source_ids: bool = False,
        weigh_by: str = "rows",
    ) -> None:
        check_choice("weigh_by", weigh_by, ("rows", "scored_tokens"))
        if not isinstance(sources, Mapping) or not sources or not all(isinstance(name, str) for name in sources):
            raise OptionError('A Mixture takes views by name, such as {"web": web, "code": code}.')
        self.sources: dict[str, View] = {}
        for name, view in sources.items():
            if not isinstance(view, View) or isinstance(view.without_transforms(), Mixture):
                raise OptionError(
                    f"{name} is a {type(view).__name__}; a source is a view, such as Chunks, but no Mixture."
                )
            self.sources[name] = view
        self._check_alike()
        _warn_of_framing(self.sources)
        first = next(iter(self.sources.values()))
        self.seq_len, self.fields = first.seq_len, first.fields
        if check_flag("source_ids", source_ids):
            self.fields = (*self.fields, SOURCE_IDS)
        self.ignore_index, self.pad_id = first.ignore_index, first.pad_id
        self.seed = check_int("seed", seed, 0)
        self._rows = sum(map(len, sources.values())) if rows is None else check_int("rows", rows)
        stages = [(row, self._named(shares)) for row, shares in _by_first_row(weights)]
        if weigh_by == "scored_tokens":
            scored = {name: scored_in_a_row(view) for name, view in self.sources.items()}
            stages = [(row, _in_rows(shares, scored)) for row, shares in stages]
        self._set_stages(stages)

    def __setattr__(self, name: str, value: Any) -> None:
        check_unchanged(self, name, value, ("seq_len",))
        super().__setattr__(name, value)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_sampler_watch"}

    def _check_alike(self) -> None:
        views = self.sources
        tokenizers = {name: _tokenizer_of(view.backing_stores()) for name, view in views.items()}
        known_tokenizers = {name: fingerprint for name, fingerprint in tokenizers.items() if fingerprint}
        traits: dict[str, dict[str, Any]] = {
            "tokenizer": known_tokenizers,
            "seq_len": {name: view.seq_len for name, view in views.items()},
            "fields": {name: tuple(sorted(view.fields)) for name, view in views.items()},
            "ignore_index": {name: view.ignore_index for name, view in views.items()},
        }
        for trait, values in traits.items():
            if len(set(values.values())) > 1:
                sides = join_names([f"{name} has {value}" for name, value in values.items()])
                raise OptionError(f"The sources of a Mixture must have the same {trait}: {sides}.")

        unknown = [name for name, view in views.items() if view.backing_stores() and not tokenizers[name]]
        if len(views) > 1 and unknown:
            warn(
                f"Can't check that {join_names(unknown)} has the others' tokenizer. Open it with tokenizer=... to say."
            )
        # A user's own view may translate the ids that it reads, so a difference there is only worth a warning.
        held = {name: _tokenizer_of(_stores_held_by(view)) for name, view in views.items() if not tokenizers[name]}
        suspects = [name for name, fingerprint in held.items() if fingerprint]
        if len({*known_tokenizers.values(), *map(held.get, suspects)}) > 1:
            warn(
                f"Not all sources of this Mixture read stores of one tokenizer. Check those of {join_names(suspects)}: "
                "unless a view translates its ids, the same id will stand for two tokens."
            )

    def _named(self, weights: Any) -> dict[str, float]:
        names = list(self.sources)
        weights = weights if isinstance(weights, Sized) else [weights]
        named = dict(weights) if isinstance(weights, Mapping) else dict(zip(names, weights))
        if len(weights) != len(names) or named.keys() != set(names):
            raise OptionError(f"Give one weight for each of {join_names(names)} (0 turns one off); got {weights!r}.")
        values = named.values()
        if not all(isinstance(w, numbers.Real) and 0 <= float(w) < math.inf for w in values) or not any(values):
            raise OptionError(f"Weights are finite numbers, not negative and not all 0; got {weights!r}.")
        return {name: float(named[name]) for name in sorted(names)}

    def _set_stages(self, stages: Stages, before: Mapping[str, int] | None = None) -> None:
        """Work out each stage's quota. After a change of `seq_len`, `before` has each source's earlier rows."""
        self._stages, self._quotas = stages, [Quota(weights) for _, weights in stages]
        self._before: list[Counter[str]] = [Counter(before)]  # each source's rows, or slots, in earlier stages
        starts = self._dealt_starts()
        for start, stop, quota in zip(starts, starts[1:], self._quotas):
            self._before.append(self._before[-1] + Counter(quota.counts(stop - start)))

    def _dealt_starts(self) -> list[int]:
        """Return each stage's first row. In lanes it is its first slot, since a stage then waits for the next round."""
        if self.lanes is None:
            return [start for start, _ in self._stages]
        return [-(-start // self.lanes.round_rows) * self.lanes.width for start, _ in self._stages]

    def in_lanes(self, lanes: Lanes) -> Self:
        """Return a copy that deals whole blocks among its sources, and not single rows."""
        other = copy.copy(self)
        other.lanes = lanes
        other._set_stages(self._stages)  # noqa: SLF001 - its own copy
        return other

    def with_sources(self, sources: dict[str, View]) -> Self:
        """Return a copy with other views under the same names."""
        other = copy.copy(self)
        other.sources = sources
        return other

    def source_locked_to_ranks(self, batch_size: int, world_size: int) -> str | None:
        """Return a source of which the first rank gets under half its share, or over one and a half times that.

        At 3 to 1, every fourth row is the small source's. With 8 ranks of one row each, those are always the same two.
        """
        names = list(self.sources)
        steps = np.arange(max(8192 // batch_size, 16))
        positions = (steps[:, None] * batch_size * world_size + np.arange(batch_size)).ravel()
        for (_, weights), quota in zip(self._stages, self._quotas):
            counts = np.bincount(quota.deal(positions, names)[0], minlength=len(names))
            for name, count in zip(names, counts.tolist()):
                share = len(positions) * weights.get(name, 0) / sum(weights.values())
                if share >= 32 and abs(count - share) > share / 2:
                    return name
        return None

    def saved_stages(self) -> Stages:
        """Return the stages, which a loader state keeps for `resumed`."""
        return self._stages

    def _stage_at(self, row: int) -> int:
        return max((stage for stage, (start, _) in enumerate(self._stages) if start <= row), default=0)

    def resumed(self, saved: Stages, row: int, before: Mapping[str, int] | None = None) -> Self:
        """Return a copy that dealt the rows before `row` by the `saved` stages, and goes on with its own weights."""
        stages = [(start, weights) for start, weights in saved if start < row]
        start, now = self._stages[self._stage_at(row)]
        if not stages or start == row or not _same_shares(stages[-1][1], now):
            stages.append((row, now))
        other = copy.copy(self)
        later = [stage for stage in self._stages if stage[0] > row]
        other._set_stages(stages + later, before)  # noqa: SLF001 - its own copy
        return other

    def passes(self, rows: int | None = None) -> dict[str, float]:
        """Return how many times the first `rows` rows (by default, one epoch) go through each source."""
        counts = self.counts(len(self) if rows is None else check_int("rows", rows, 0))
        passes = {name: counts[name] / len(view) for name, view in self.sources.items()}
        legs = {name: course.place_after(counts[name]) for name, course in self.courses.items()}
        return passes | {name: leg.epoch + leg.position / leg.rows for name, leg in legs.items()}

    def counts(self, rows: int) -> Counter[str]:
        """Return how many of the first `rows` rows each source gives."""
        if self.lanes is None:
            return self._dealt(rows)
        width, block_rows = self.lanes
        rounds, rest = divmod(rows, self.lanes.round_rows)
        steps, lanes = divmod(rest, width)
        # The slots of earlier rounds are whole. Of this round's, the first few are one step further than the others.
        whole, further, begun = (self._dealt(rounds * width + slots) for slots in (0, lanes, width))
        names = list(self.sources)
        return Counter(
            {name: whole[name] * (block_rows - steps - 1) + further[name] + begun[name] * steps for name in names}
        )

    def _dealt(self, count: int) -> Counter[str]:
        starts = self._dealt_starts()
        stage = max(bisect_right(starts, count) - 1, 0)
        return self._before[stage] + Counter(self._quotas[stage].counts(max(count - starts[stage], 0)))

    def rows_of_sources(self, sources: np.ndarray, drawn: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the index and the epoch of the row that each of these sources gives after `drawn` others."""
        views = self.sources.values()
        lengths = np.array([len(view) for view in views])[sources]
        window_rows = np.array([view.rows_in_window for view in views])[sources]
        epochs, places = np.divmod(drawn, lengths)
        windows, within = np.divmod(places, window_rows)
        name_keys = np.array(list(map(_name_key, self.sources)), np.uint64)
        keys = hash64(self.seed, name_keys[sources], epochs)
        indices = permute(windows, lengths // window_rows, keys) * window_rows + within
        for name, course in self.courses.items():
            number = list(self.sources).index(name)
            key_of = partial(hash64, self.seed, _name_key(name))
            is_its = sources == number
            indices[is_its], epochs[is_its] = course.rows_drawn(drawn[is_its], key_of)
        return indices, epochs

    def _deal(self, positions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the source of each position, or in lanes of each slot, and how many that source had before it."""
        names, starts = list(self.sources), self._dealt_starts()
        stages = np.searchsorted(starts, positions, "right") - 1
        sources, drawn = np.empty((2, len(positions)), np.int64)
        for stage in np.flatnonzero(np.bincount(stages)).tolist():
            in_stage = stages == stage
            stage_sources, drawn_in_stage = self._quotas[stage].deal(positions[in_stage] - starts[stage], names)
            drawn_earlier = np.array([self._before[stage][name] for name in names])
            sources[in_stage] = stage_sources
            drawn[in_stage] = drawn_earlier[stage_sources] + drawn_in_stage
        return sources, drawn

    def __len__(self) -> int:
        have_accelerate_pass_epochs()  # A Trainer asks for the length before its first epoch.
        return self._rows

    @cached_property
    def _sampler_watch(self) -> SamplerWatch:
        return SamplerWatch(len(self), [start for start, _ in self._stages])

    def watch_sampler(self, indices: Sequence[int], epoch: SharedEpoch | None = None) -> None:
        self._sampler_watch.note(indices, epoch or self._epoch)

    def locate(self, indices: np.ndarray, epoch: int | np.ndarray) -> np.ndarray:
        """Return each row's index in its source, its epoch in that source, and the source's number."""
        positions = indices + epoch * len(self)
        if self.lanes is None:
            sources, drawn = self._deal(positions)
            return np.stack([*self.rows_of_sources(sources, drawn), sources], 1)

        slots, steps_in_slot = self.lanes.slots_of(positions)
        sources, drawn = self._deal(slots)
        located = np.stack([drawn, drawn, sources], 1)
        for name, view, rows in self._by_source(located):
            key = hash64(self.seed, _name_key(name))
            located[rows, :2] = np.stack(self.lanes.rows_of_source(drawn[rows], steps_in_slot[rows], len(view), key), 1)
        return located

    def positions_with(self, name: str, indices: np.ndarray, rows: range) -> np.ndarray:
        """Undo `locate`: return those of these `rows` of the stream that are one of the source's `indices`."""
        view, key_of = self.sources[name], partial(hash64, self.seed, _name_key(name))
        drawn_before, drawn_after = self.counts(rows.start)[name], self.counts(rows.stop)[name]
        if self.lanes is not None:
            # The blocks that start in an epoch come in any order, and its last one reaches into the next.
            reach = self.lanes.round_rows + len(view)
            each, epochs = _in_epochs(indices, max(drawn_before - reach, 0), drawn_after + 2 * reach, len(view))
            drawn, steps_in_slot = self.lanes.draws_of(each, epochs, len(view), key_of())
            is_dealt, slots = self._undeal(name, drawn, -(-rows.stop // self.lanes.round_rows) * self.lanes.width)
            positions = self.lanes.positions_in(slots, steps_in_slot[is_dealt])
        elif name in self.courses:
            _, positions = self._undeal(name, self.courses[name].draws_of(indices, drawn_after, key_of), rows.stop)
        else:
            each, epochs = _in_epochs(indices, drawn_before, drawn_after, len(view))
            windows, within = np.divmod(each, view.rows_in_window)
            places = unpermute(windows, len(view) // view.rows_in_window, key_of(epochs)) * view.rows_in_window + within
            _, positions = self._undeal(name, epochs * len(view) + places, rows.stop)
        return positions[(rows.start <= positions) & (positions < rows.stop)]

    def _undeal(self, name: str, drawn: np.ndarray, stop: int) -> tuple[np.ndarray, np.ndarray]:
        """Undo `_deal` for one source. Return which of its draws come before the position `stop`, and where."""
        positions = np.full(len(drawn), -1)
        starts = [start for start in self._dealt_starts() if start < stop]
        for start, end, quota, before in zip(starts, [*starts[1:], stop], self._quotas, self._before):
            in_stage = (before[name] <= drawn) & (drawn < before[name] + quota.counts(end - start).get(name, 0))
            positions[in_stage] = start + quota.positions_of(name, drawn[in_stage] - before[name])
        return positions >= 0, positions[positions >= 0]

    def _by_source(self, located: np.ndarray) -> Iterator[tuple[str, View, np.ndarray]]:
        """Yield each source that has some of these rows: its name, its view, and which rows are its own."""
        numbers = located[:, 2].astype(np.min_scalar_type(len(self.sources)))  # Narrow numbers sort in linear time.
        rows = np.argsort(numbers, kind="stable")
        edges = offsets_of(np.bincount(numbers)).tolist()
        for (name, view), first, stop in zip(self.sources.items(), edges, edges[1:]):
            if first < stop:
                yield name, view, rows[first:stop]

    def read(self, indices: np.ndarray, epochs: np.ndarray) -> Batch:
        return self.read_located(self.locate(indices, epochs))

    def read_located(self, located: np.ndarray) -> Batch:
        parts = [(rows, view.read_located(located[rows])) for _, view, rows in self._by_source(located)]
        out = {}
        known = self.fields_known_from(located)
        for field in (field for field in self.fields if field not in known):
            dtype = np.result_type(*(batch[field].dtype for _, batch in parts))
            out[field] = np.empty((len(located), *parts[0][1][field].shape[1:]), dtype)
            for rows, batch in parts:
                out[field][rows] = batch[field]
        return out | known

    def fields_known_from(self, located: np.ndarray) -> Batch:
        first = next(iter(self.sources.values()))
        is_own = SOURCE_IDS in self.fields and SOURCE_IDS not in first.fields  # A user's view may have such a field.
        return {SOURCE_IDS: located[:, 2].copy()} if is_own else {}

    def count_scored_targets(self, located: np.ndarray) -> int:
        return sum(view.count_scored_targets(located[rows]) for _, view, rows in self._by_source(located))

    def row_readers(self, located: np.ndarray) -> list[RowReader] | None:
        readers = []
        for _, view, rows in self._by_source(located):
            source_readers = view.row_readers(located[rows])
            if source_readers is None:
                return None
            readers += [reader.into_rows(rows) for reader in source_readers]
        return readers

    @property
    def has_windows(self) -> bool:
        return all(view.has_windows for view in self.sources.values())

    def spans(self, located: np.ndarray) -> Iterator[Spans]:
        for name, view, rows in self._by_source(located):
            for spans in view.spans(located[rows]):
                yield spans._replace(source=name, rows=rows[spans.rows])

    def backing_stores(self) -> list[Store]:
        return [store for view in self.sources.values() for store in view.backing_stores()]

    def may_read_in_background(self) -> bool:
        sources = self.sources.values()
        return super().may_read_in_background() and all(view.may_read_in_background() for view in sources)

    def padding_value(self, field: str) -> int:
        first = next(iter(self.sources.values()))
        return -1 if field == SOURCE_IDS and field not in first.fields else first.padding_value(field)

    def with_fields(self, fields: Sequence[str]) -> Self:
        fields = (fields,) if isinstance(fields, str) else tuple(fields)
        of_sources = [field for field in fields if field != SOURCE_IDS]
        other = self.with_sources({name: view.with_fields(of_sources) for name, view in self.sources.items()})
        other.fields = fields
        return other

    def identity(self) -> dict[str, Any]:
        sources = {
            f"{name}: {key}": value for name, view in self.sources.items() for key, value in view.identity().items()
        }
        return {"view": "Mixture", "mixture seed": self.seed} | sources
