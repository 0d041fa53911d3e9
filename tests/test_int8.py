import warnings

import pytest
import torch
from torch import nn

from modeling_audiocap.quantization_audiocap import Int8Linear, quantize_int8
from tests.random_captioner import build_random_captioner, build_random_clips


@pytest.fixture(scope="module")
def model():
    model = build_random_captioner()
    with warnings.catch_warnings(action="error"):
        quantize_int8(model)
        quantize_int8(model)  # as when two pipelines share it
    return model


def test_product_is_close_for_any_row_scale():
    torch.manual_seed(0)
    linear = nn.Linear(256, 64, bias=False).requires_grad_(False)
    inputs = torch.randn(5, 256) * torch.tensor([1e-4, 1e-2, 1, 1e2, 1e4])[:, None]
    error = (Int8Linear(linear.weight, torch.zeros(64))(inputs) - linear(inputs)).norm(dim=1) / linear(
        inputs
    ).norm(dim=1)
    assert error.max() < 0.02


def test_largest_products_do_not_overflow():
    linear = nn.Linear(64, 8).requires_grad_(False)
    linear.weight.fill_(1)
    inputs = torch.ones(3, 64)
    inputs[0, 0] = inputs[1] = 0
    torch.testing.assert_close(Int8Linear(linear.weight, linear.bias)(inputs), linear(inputs))


def test_captions_and_scores_do_not_depend_on_the_batch(model):
    lengths = [7, 3, 30, 1, 17, 12, 16, 23]
    clips = build_random_clips(lengths)
    options = {"return_dict_in_generate": True, "min_length": 10}
    batched = model.generate(**clips, **options)
    for index, length in enumerate(lengths):
        single = model.generate(audio_embeds=clips["audio_embeds"][index, None, :length], **options)
        assert single.sequences[0].tolist() == batched.sequences[index, : single.sequences.shape[1]].tolist()
        # On some CPUs, the rounding of a score depends on the batch.
        assert abs(single.sequences_scores[0] - batched.sequences_scores[index]) < 1e-6


def test_logits_are_close_to_full_precision(model):
    inputs = build_random_clips([7, 3]) | {"decoder_input_ids": torch.tensor([[0, 5, 6], [0, 7, 8]])}
    expected = build_random_captioner()(**inputs).logits
    assert (model(**inputs).logits - expected).norm() < 0.05 * expected.norm()


def test_fast_search_uses_the_quantized_weights(model):
    clips = build_random_clips([7, 3, 12])
    assert (
        model.generate(**clips, max_length=4).tolist()
        == model.generate(**clips, max_length=4, plain=True).tolist()
    )


def test_sampling_runs(model):
    assert len(model.generate(**build_random_clips([3, 5]), do_sample=True)) == 2


def test_saving_raises(model, tmp_path):
    with pytest.raises(ValueError, match="cannot be saved"):
        model.save_pretrained(tmp_path)


def test_half_precision_raises():
    with pytest.raises(ValueError, match="float32 model on the CPU"):
        quantize_int8(build_random_captioner().bfloat16())
