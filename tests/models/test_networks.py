"""Random small networks against brute force."""

import itertools

import jax
import networkx as nx
import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from stickbreak import InputError
from stickbreak.models import BayesianNetwork, HiddenMarkov, MarkovNetwork
from stickbreak.models.networks import base, junction
from support import assert_share

SEEDS = st.integers(0, 10**6)


def random_network(seed, directed, zeros=True, size=6):
    """It, the product of its tables over every assignment, and a generator."""
    rng = np.random.default_rng(seed)
    sizes, order = rng.integers(1 if zeros else 2, 4, size), rng.permutation(size)
    scopes = [[*rng.permutation(order[:at])[: rng.integers(4)], order[at]] for at in range(size)]
    scopes += [] if directed else [list(rng.permutation(size)[: rng.integers(3)]) for _ in range(2)]
    tables = [rng.gamma(0.7, size=sizes[scope]) + 0.02 for scope in scopes]
    for table in (table for table in tables if zeros and table.ndim):
        table[..., 1:] *= rng.random(table[..., 1:].shape) < 0.8
    if directed:
        tables = [table / table.sum(-1, keepdims=True) for table in tables]
        own = {scope[-1]: table for scope, table in zip(scopes, tables, strict=True)}
        network = BayesianNetwork(dict(enumerate(sizes)), {scope[-1]: scope[:-1] for scope in scopes}, own)
    else:
        network = MarkovNetwork(dict(enumerate(sizes)), list(zip(scopes, tables, strict=True)))
    grid = np.indices(sizes)
    return (
        network,
        np.prod(
            [np.broadcast_to(table[tuple(grid[scope])], sizes) for scope, table in zip(scopes, tables, strict=True)], 0
        ),
        rng,
    )


def restricted(product, evidence):
    grid = np.indices(product.shape)
    return product * np.prod([grid[variable] == state for variable, state in evidence.items()], 0)


def over(product, variables):
    return np.einsum(product, range(product.ndim), list(variables))


def possible_evidence(product, rng):
    states = np.unravel_index(rng.choice(product.size, p=product.ravel() / product.sum()), product.shape)
    return {variable: int(state) for variable, state in enumerate(states) if rng.random() < 0.4}


@given(SEEDS, st.booleans())
def test_every_query_against_brute_force(seed, directed):
    network, product, rng = random_network(seed, directed)
    cases = [possible_evidence(product, rng) for _ in range(5)]
    table = pd.DataFrame(cases, range(5), range(6))
    many, logs = network.marginals(table), network.log_evidence(table)
    for row, evidence in enumerate(cases):
        own, found = restricted(product, evidence), network.marginals(evidence)
        for variable in range(6):
            np.testing.assert_allclose(
                list(found[str(variable)].values()), over(own, [variable]) / own.sum(), atol=1e-12
            )
            np.testing.assert_allclose(many[str(variable)].loc[row], over(own, [variable]) / own.sum(), atol=1e-12)
        assert network.log_partition(evidence) == pytest.approx(np.log(own.sum()))
        assert logs[row] == pytest.approx(np.log(own.sum() / product.sum()))
        asked = rng.permutation(6)[: rng.integers(1, 4)].tolist()
        np.testing.assert_allclose(network.joint(asked, evidence), over(own, asked).ravel() / own.sum(), atol=1e-12)
        best = network.most_probable(evidence)
        assert own[tuple(map(int, best.states.values()))] == pytest.approx(own.max())
        assert best.log_probability == pytest.approx(np.log(own.max() / own.sum()))


@pytest.mark.parametrize(("directed", "evidence"), [(True, {}), (True, {2: 0}), (False, {4: 0})])
def test_samples(directed, evidence):
    network, product, _ = random_network(5, directed)
    own, drawn = restricted(product, evidence), network.sample(4000, evidence).astype(int).to_numpy().T
    assert own[tuple(drawn)].min() > 0
    for cell in np.argsort(-own.ravel())[:8]:
        assert_share(np.ravel_multi_index(drawn, own.shape) == cell, own.ravel()[cell] / own.sum())


@given(SEEDS, st.booleans())
def test_the_graph_says_independent_just_when_the_numbers_do(seed, directed):
    network, product, rng = random_network(seed, directed, zeros=False)
    graph = network.graph()
    for first, second in itertools.combinations(range(6), 2):
        seen = [other for other in range(6) if other not in (first, second) and rng.random() < 0.4]
        joint = over(product, [first, second, *seen])
        gap = np.abs(joint * joint.sum((0, 1)) / (joint.sum(0) * joint.sum(1, keepdims=True)) - 1).max()
        trail, names = network.active_trail(first, second, seen), set(map(str, seen))
        assert (gap < 1e-12) == (trail is None) == network.independent(second, [first], seen)
        if trail:
            assert (trail[0], trail[-1], len(set(trail))) == (str(first), str(second), len(trail))
            assert nx.is_path(graph.to_undirected(), trail)
            for before, middle, after in zip(trail, trail[1:], trail[2:], strict=False):
                collides = directed and graph.has_edge(before, middle) and graph.has_edge(after, middle)
                assert names & {middle, *nx.descendants(graph, middle)} if collides else middle not in names
    blanket = network.markov_blanket(0)
    assert set(blanket) == set((nx.moral_graph(graph) if directed else graph)["0"]) == set(network.moral_graph()["0"])
    assert network.independent(0, set(graph) - {"0", *blanket}, blanket)


def test_a_long_hidden_markov_model_equals_the_chain_kernel(x64):
    rng, length = np.random.default_rng(0), 800
    initial, moves, emits = (rng.dirichlet(np.ones(size), rows) for size, rows in ((3, ()), (3, 3), (4, 3)))
    seen, steps = rng.integers(4, size=length), range(length)
    network = BayesianNetwork(
        {f"z{t}": 3 for t in steps} | {f"x{t}": 4 for t in steps},
        {f"z{t}": [f"z{t - 1}"] for t in steps[1:]} | {f"x{t}": f"z{t}" for t in steps},
        {f"z{t}": moves if t else initial for t in steps} | {f"x{t}": emits for t in steps},
    )

    @jax.jit
    def by_chain():
        chain = HiddenMarkov(np.log(initial), np.log(moves), dist.Categorical(emits), length)
        return chain.log_prob(seen), chain.marginals(seen)

    evidence, (total, smoothed) = {f"x{t}": seen[t] for t in steps}, by_chain()
    assert network.log_evidence(evidence) == pytest.approx(float(total), rel=1e-10)
    assert network.log_evidence(evidence) < np.log(np.finfo(float).tiny)
    found = network.marginals(evidence)
    np.testing.assert_allclose([list(found[f"z{t}"].values()) for t in steps], smoothed, atol=1e-9)


def test_evidence_that_swings_far_both_ways_does_not_underflow():
    signs = range(2001)
    tables = {"cause": [0.5, 0.5]} | {sign: [[0.999, 0.001], [0.001, 0.999]] for sign in signs}
    network = BayesianNetwork(dict.fromkeys(tables, 2), dict.fromkeys(signs, "cause"), tables)
    assert network.marginals({sign: int(sign >= 1000) for sign in signs})["cause"]["1"] == pytest.approx(0.999)
    assert network.marginals({0: 1})["1"]["1"] == pytest.approx(0.999**2 + 0.001**2)


@pytest.mark.parametrize("directed", [True, False])
def test_the_likelihood_and_its_gradient_in_blocks(directed, x64, monkeypatch):
    monkeypatch.setattr(junction, "_BLOCK_CELLS", 60)
    base._tree.cache_clear()
    network, product, rng = random_network(4, directed, size=3)
    cases = [possible_evidence(product, rng) for _ in range(12)]
    data, (key, table) = pd.DataFrame(cases, range(12), range(3)), list(dict(network.tables).items())[1]
    value, gradient = jax.jit(jax.value_and_grad(lambda table: network.log_likelihood(data, {key: table}).sum()))(table)
    owns = [restricted(product, case) for case in cases]
    scope = list(map(int, [*network.parents[key], key] if directed else key))
    counts = (
        sum(over(own, scope) / own.sum() for own in owns) - (not directed) * 12 * over(product, scope) / product.sum()
    )
    assert network.tree(network.prepare(data).distinct).block < network.prepare(data).distinct.shape[1]
    assert value == pytest.approx(sum(np.log(own.sum() / product.sum()) for own in owns))
    np.testing.assert_allclose(gradient * table, counts, atol=1e-9)


def grid(side, coupling):
    rng, graph = np.random.default_rng(0), nx.convert_node_labels_to_integers(nx.grid_2d_graph(*side))
    factors = [(pair, np.exp(coupling * rng.normal(size=(2, 2)))) for pair in graph.edges]
    return MarkovNetwork(dict.fromkeys(graph, 2), factors + [([node], rng.random(2) + 0.2) for node in graph])


@pytest.mark.parametrize(("side", "coupling", "tolerance"), [((1, 9), 2.0, 1e-7), ((4, 4), 0.3, 0.01)])
def test_loopy_is_exact_on_a_tree_and_close_on_a_weak_grid(side, coupling, tolerance):
    network = grid(side, coupling)
    loopy, exact = (network.marginals({3: 1}, method) for method in ("loopy", "exact"))
    assert (loopy.approximate, exact.approximate, "Approximate" in repr(loopy)) == (True, False, True)
    np.testing.assert_allclose(pd.DataFrame(loopy), pd.DataFrame(exact), atol=tolerance)


def test_a_clique_beyond_memory_is_refused_with_its_size_and_the_way_out():
    network = grid((40, 40), 0.1)
    with pytest.raises(InputError, match=r"clique of \d+ variables, would need [\d,]+ GB.*loopy"):
        network.marginals()
    assert sum(network.marginals(method="loopy")["0"].values()) == pytest.approx(1)
    assert len(network.marginals({node: 0 for node in range(1600) if node % 5 == 0})) == 1600


COPY = BayesianNetwork(
    {"rain": ["yes", "no"], "wet": ["TRUE", "FALSE"]}, {"wet": "rain"}, {"rain": [0.2, 0.8], "wet": np.eye(2)}
)


def test_evidence_as_people_give_it():
    for evidence in ({"wet": True}, {"wet": "TRUE", "rain": None}, pd.Series({"wet": "true", "rain": np.nan})):
        assert COPY.marginals(evidence)["rain"] == {"yes": 1, "no": 0}
    assert COPY.log_evidence({"rain": "no", "wet": True}) == -np.inf
    with pytest.warns(UserWarning, match="keep_default_na"):
        BayesianNetwork({"a": ["None", "Some"]}).prepare(pd.DataFrame({"a": ["Some", None]}))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: COPY.marginals({"rain": "no", "wet": True}), "probability zero: rain=no, wet=TRUE"),
        (lambda: COPY.marginals({"rain": "no", "wet": True}, "loopy"), "probability zero"),
        (lambda: COPY.marginals(pd.DataFrame({"rain": ["yes", "no"], "wet": True})), "in row 1 has probability zero"),
        (lambda: COPY.sample(1, {"rain": "no", "wet": True}), "probability zero"),
        (lambda: COPY.marginals({"Rain": "no"}), "no variable 'Rain'; did you mean 'rain'"),
        (lambda: COPY.marginals({"rain": "maybe"}), "no state 'maybe'; it has yes, no"),
        (lambda: COPY.marginals(pd.DataFrame({"rain": ["yes", "x"]})), "'rain', row 1: 'x' is not one of its states"),
        (lambda: COPY.prepare(pd.DataFrame({"rain": ["yes"], "Wet": [True]})), "did you mean 'wet'"),
        (lambda: COPY.independent("rain", "wet", "wet"), "named twice"),
        (lambda: BayesianNetwork(dict.fromkeys("abc", 2), {"a": "c", "b": "a", "c": "b"}), "cycle: a -> b -> c -> a"),
        (lambda: BayesianNetwork({"a": 2}, {"a": "b"}), "no variable 'b'"),
        (lambda: BayesianNetwork({"a": 2}).marginals(), "no tables"),
        (lambda: BayesianNetwork({"a": 2}, {}, {"a": [0.5, 0.3, 0.2]}), r"shape \(2,\)"),
        (
            lambda: BayesianNetwork({"a": 2, "b": 2}, {"b": "a"}, {"a": [1, 0], "b": [[1, 0], [1, 1]]}),
            "given a=1 sum to 2",
        ),
        (lambda: BayesianNetwork(dict.fromkeys(range(60), 2), {59: range(59)}), "one has 60 variables"),
        (lambda: MarkovNetwork({"a": 2}, {"a": [1, -1]}), "negative"),
        (lambda: MarkovNetwork({"a": 2}, {"a": [0, 0]}).marginals(), "no assignment"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(InputError, match=message):
        call()
