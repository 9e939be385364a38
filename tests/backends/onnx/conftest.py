import pytest

from .exporting import EXPORTERS


@pytest.fixture(params=EXPORTERS.values(), ids=EXPORTERS)
def dynamo(request):
    """Each of torch's two exporters in turn."""
    return request.param
