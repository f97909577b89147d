"""Keeps the model from `paddle.jit.save`, whose files Paddle Inference may run wrongly."""

import paddle


def refuse_jit_save(model: paddle.nn.Layer) -> None:
    """Also where the model is a part of another, and for each of its own parts."""
    for layer in model.sublayers(include_self=True):
        layer.register_state_dict_hook(_refuse_in_a_program)


def _refuse_in_a_program(_: object) -> None:
    # `jit.save` asks for the weights in static mode. `to_static` does not ask.
    if not paddle.in_dynamic_mode():
        raise NotImplementedError(
            "under its default Config, Paddle Inference silently gives wrong results for some "
            "models that paddle.jit.save has saved. Save this one with "
            "convfuzz.export(model, directory, input_spec=[...])"
        )
