"""A flood of output rests only for other tenants."""

from sealrun_runner.backends.jail.metering import Arrivals


def test_only_another_tenants_recent_step_is_a_neighbour():
    arrivals = Arrivals()
    arrivals.note("a", 0)
    arrivals.note("a", 1)
    assert not arrivals.has_neighbours("a", 1)
    arrivals.note("b", 2)
    assert arrivals.has_neighbours("a", 2) and arrivals.has_neighbours("b", 2)
    arrivals.note("a", 3)
    arrivals.note("a", 3.5)
    assert arrivals.has_neighbours("a", 3.9)
    assert not arrivals.has_neighbours("a", 4.1)
