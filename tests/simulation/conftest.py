"""Fixtures for the simulator's tests."""

import pytest

from tests.simulation.stories import Story


@pytest.fixture
def story(tmp_path):
    return Story(tmp_path)
