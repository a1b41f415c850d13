"""Tensor-parallel inference with the same logits, bit for bit, on 1, 2 and 4 ranks."""

import argparse
import os
import statistics
import time
from functools import partial
from typing import Any

import ranks
import torch
from sliced_llama import SlicedLlama
from transformers import AutoModelForCausalLM, AutoTokenizer, LlamaConfig

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def load(name: str, prompt: str) -> tuple[Any, Any, torch.Tensor]:
    """The model, its tokenizer if it has one, and the prompt's tokens."""
    if name != "random":
        try:
            model = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
            tokenizer = AutoTokenizer.from_pretrained(name)
        except OSError as error:
            if name != MODEL:
                raise SystemExit(f"Cannot load {name}: {error}") from None
            print(f"Using random weights, since {name} cannot be had: {error}")
        else:
            chat = [{"role": "user", "content": prompt}]
            text = tokenizer.apply_chat_template(chat, add_generation_prompt=True, tokenize=False)
            return model, tokenizer, torch.tensor(tokenizer.encode(text, add_special_tokens=False))
    torch.manual_seed(0)
    config = LlamaConfig(
        vocab_size=4096,
        hidden_size=576,
        intermediate_size=1536,
        num_hidden_layers=4,
        num_attention_heads=9,
        num_key_value_heads=3,
    )
    return AutoModelForCausalLM.from_config(config), None, torch.tensor(list(prompt.encode()))


def generate(whole: Any, prompt: torch.Tensor, length: int) -> tuple[torch.Tensor, float]:
    """Each new token's logits, and the tokens a second after the first."""
    model = SlicedLlama(whole)
    logits, seconds = [model(prompt)], []
    while len(logits) < length:
        began = time.perf_counter()
        logits.append(model(logits[-1].argmax()[None]))
        seconds.append(time.perf_counter() - began)
    return torch.stack(logits), 1 / statistics.median(seconds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default=MODEL, help="a Llama-style chat model, or 'random'")
    parser.add_argument("--prompt", default="Why is the sky blue?")
    parser.add_argument("--tokens", type=int, default=32, help="how many to generate")
    options = parser.parse_args()
    if options.tokens < 2:
        parser.error("--tokens must be at least 2")
    os.environ["TOKENIZERS_PARALLELISM"] = "false"  # its threads would not survive a fork
    torch.set_grad_enabled(False)
    whole, tokenizer, prompt = load(options.model, options.prompt)

    body = partial(generate, whole, prompt, options.tokens)
    print("ranks  allfold (tokens/s)  same bits  gloo (tokens/s)  same bits")
    firsts: dict[str, torch.Tensor] = {}
    for size in (1, 2, 4):
        print(f"{size:5}", end="")
        for backend, width in (("allfold", 20), ("gloo", 17)):
            logits, speed = ranks.run(size, body, backend)
            is_same = torch.equal(logits, firsts.setdefault(backend, logits))
            print(f"{speed:{width}.1f}{'yes' if is_same else 'no':>11}", end="", flush=True)
            if backend == "allfold" and not is_same:
                raise SystemExit("\nThe logits differ.")
        print()

    tokens = firsts["allfold"].argmax(1)
    unsplit = whole(torch.cat([prompt, tokens[:-1]])[None]).logits[0, len(prompt) - 1 :]
    error = (firsts["allfold"] - unsplit).abs().max() / unsplit.abs().max()
    print(f"Largest difference from the unsplit model: {error:.1e} of the largest logit")
    if not error < 1e-4:
        raise SystemExit("That is more than rounding.")
    print(tokenizer.decode(tokens) if tokenizer else tokens.tolist())


if __name__ == "__main__":
    main()
