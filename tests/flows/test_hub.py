import pytest

from flows.launch.compose import compose
from rollproof.errors import ConfigError
from rollproof.hub import fetch_checkpoint, load_renderer


@pytest.mark.parametrize(
    "replaced, override, message",
    [
        ({"model.safetensors": None}, "run.seed=0", "no weights in the safetensors format"),
        ({"config.json": '{"model_type": "unheard_of"}'}, "run.seed=0", "unheard_of"),
        ({"tokenizer_config.json": "{}"}, "run.seed=0", "no chat template"),
        ({}, "limits.context_tokens=9000", "limits.context_tokens=9000 .* 8192"),
    ],
)
def test_a_model_that_cannot_work_is_a_configuration_error(model_folder, tmp_path, replaced, override, message):
    for file in model_folder.iterdir():
        if file.name not in replaced:
            (tmp_path / file.name).symlink_to(file)
        elif replaced[file.name]:
            (tmp_path / file.name).write_text(replaced[file.name])
    settings = compose(["hardware=cpu", f"model.name={tmp_path}", override])
    with pytest.raises(ConfigError, match=message):
        load_renderer(fetch_checkpoint(settings), settings)
