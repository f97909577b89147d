"""Exports a pretrained model as PyTorch does, with dynamic axes: torch_export.py NAME FILE."""

import sys

import torch


class Logits(torch.nn.Module):
    def __init__(self, model: torch.nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, input_ids: torch.Tensor, attention_mask: torch.Tensor) -> torch.Tensor:
        return self.model(input_ids, attention_mask=attention_mask, use_cache=False).logits


def main(name: str, path: str) -> None:
    if name == "resnet18":
        import timm

        model = timm.create_model("hf_hub:timm/resnet18.a1_in1k", pretrained=True)
        inputs = {"image": torch.randn(2, 3, 224, 224)}
        axes = {0: "batch", 2: "height", 3: "width"}
    else:
        from transformers import AutoModelForCausalLM

        model = Logits(AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2"))
        ids = torch.randint(0, 1000, (2, 8))
        inputs = {"input_ids": ids, "attention_mask": torch.ones_like(ids)}
        axes = {0: "batch", 1: "sequence"}
    torch.onnx.export(
        model.eval(),
        tuple(inputs.values()),
        path,
        input_names=list(inputs),
        output_names=["logits"],
        dynamic_shapes=[axes] * len(inputs),
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
