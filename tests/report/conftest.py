import pytest
from cli.cli_samples import NO_TANH, quantized, video

import convlower


@pytest.fixture(scope="session")
def reports(tmp_path_factory):
    """Real reports of each kind."""
    strict = tmp_path_factory.mktemp("profile") / "strict.yaml"
    strict.write_text(NO_TANH)

    def report(model, target="npu", **options):
        try:
            return convlower.compile(model, target, **options).report
        except (convlower.NotLegalError, convlower.VerificationError) as error:
            return error.report

    return {
        "done": report(video(batch="batch")),
        "done, frames": report(video(), io_layout="frames"),
        "done, unverified": report(video(), verify=False),
        "done, quantized": report(quantized()),
        "done, pruned": report(video(), sparsity=0.5),
        "not_legal": report(video(activation="Tanh"), strict),
        "over_budget": report(video(), max_nodes=1),
        "not_verified": report(video(), tolerance=0),
    }
