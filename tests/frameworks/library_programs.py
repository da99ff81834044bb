"""Libraries of models train tiny ones: `python library_programs.py NAME FOLDER`.

With `USE_TORCH_XLA=0` a program runs in eager PyTorch, and otherwise on the device. It saves its
results as `FOLDER/results.pt`, and the two must agree. Nothing is downloaded.
"""

import copy
import os
import sys
from pathlib import Path

import torch
from torch.nn import functional

DEVICE = "cpu" if os.environ.get("USE_TORCH_XLA") == "0" else "xla"
if DEVICE == "xla":
    import torch_xla

FOLDER = Path(sys.argv[2])
WORDS = "red green blue cat dog bird runs sleeps sings here there often".split()  # noqa: SIM905
TEXTS = [" ".join(WORDS[(n * k + k) % 12] for k in range(1, 4 + n % 3)) for n in range(24)]
# Adam would make much of the rounding noise in a gradient that should be zero.
TRAINING = {
    "max_steps": 3,
    "optim": "sgd",
    "learning_rate": 0.1,
    "per_device_train_batch_size": 4,
    "logging_steps": 1,
    "bf16": False,
    "save_strategy": "no",
    "report_to": [],
    "disable_tqdm": True,
}


def tokenizer():
    import tokenizers
    import transformers

    vocabulary = {word: n for n, word in enumerate(["<pad>", "<end>", "<unk>", *WORDS])}
    words = tokenizers.Tokenizer(tokenizers.models.WordLevel(vocabulary, "<unk>"))
    words.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=words, pad_token="<pad>", eos_token="<end>", unk_token="<unk>"
    )


def saved_llama():
    import transformers

    torch.manual_seed(0)
    config = transformers.LlamaConfig(
        vocab_size=15,
        hidden_size=16,
        intermediate_size=24,
        num_hidden_layers=1,
        num_attention_heads=2,
        num_key_value_heads=1,
        initializer_range=0.2,
        pad_token_id=0,
        eos_token_id=1,
        bos_token_id=None,
    )
    transformers.LlamaForCausalLM(config).save_pretrained(FOLDER / "llama")
    tokenizer().save_pretrained(FOLDER / "llama")
    return str(FOLDER / "llama")


def weights(model):
    assert {each.device.type for each in model.parameters()} == {DEVICE}
    return {name: each.detach().cpu().clone() for name, each in model.named_parameters()}


def trained(trainer):
    """Returns the losses and the weights, which must have changed."""
    before = [each.detach().cpu().clone() for each in trainer.model.parameters()]
    trainer.train()
    after = weights(trainer.model)
    assert not all(map(torch.equal, before, after.values()))
    losses = [line["loss"] for line in trainer.state.log_history if "loss" in line]
    assert len(losses) == TRAINING["max_steps"]
    return torch.tensor(losses), after


def descend(model, loss_at):
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    losses = []
    for step in range(3):
        optimizer.zero_grad()
        losses.append(loss_at(step))
        losses[-1].backward()
        optimizer.step()
        if DEVICE == "xla":
            torch_xla.sync()
    return torch.stack(losses).detach().cpu(), weights(model)


def trl():
    import trl
    from datasets import Dataset
    from peft import LoraConfig

    model = saved_llama()
    rows = {"prompt": [f"{word} " for word in WORDS], "chosen": TEXTS[:12], "rejected": TEXTS[12:]}
    pairs = Dataset.from_dict(rows)

    def train(kind, dataset, options=None, **more):
        torch.manual_seed(0)
        arguments = getattr(trl, f"{kind}Config")(FOLDER / kind, **TRAINING, **options or {})
        make = getattr(trl, f"{kind}Trainer")
        return trained(make(model, args=arguments, train_dataset=dataset, **more))

    # Sampling from the device's stream gives other words. So there is one choice, and the rewards
    # differ by position.
    def reward(completions, **_):
        return [float(n + len(each)) for n, each in enumerate(completions)]

    greedy = {"num_generations": 2, "max_completion_length": 4, "top_k": 1, "beta": 0.1}
    greedy |= {"scale_rewards": "none", "loss_type": "dr_grpo", "weight_decay": 0.1}
    return {
        "sft": train("SFT", Dataset.from_dict({"text": TEXTS})),
        "dpo": train("DPO", pairs, peft_config=LoraConfig(r=2)),
        "reward": train("Reward", pairs),
        "grpo": train("GRPO", pairs.select_columns("prompt"), greedy, reward_funcs=reward),
    }


def peft():
    import peft
    import transformers

    folder, task = saved_llama(), {"task_type": "CAUSAL_LM"}
    batch = tokenizer()(TEXTS[:8], padding=True, return_tensors="pt").to(DEVICE)
    tokens, mask = batch["input_ids"], batch["attention_mask"]

    def base():
        return transformers.AutoModelForCausalLM.from_pretrained(folder)

    def adapt(name, config):
        torch.manual_seed(0)
        model = peft.get_peft_model(base(), config).to(DEVICE)
        labels = tokens.masked_fill(mask == 0, -100)
        results = descend(model, lambda _: model(tokens, mask, labels=labels).loss)
        model.save_pretrained(FOLDER / name)
        loaded = peft.PeftModel.from_pretrained(base().to(DEVICE), FOLDER / name)
        if not config.is_prompt_learning:
            loaded = loaded.merge_and_unload()
        with torch.no_grad():
            logits = loaded.eval()(tokens, mask).logits.cpu()
            torch.testing.assert_close(logits, model(tokens, mask).logits.cpu())
        return *results, logits, loaded.generate(input_ids=tokens[:1, :2], max_new_tokens=3).cpu()

    configs = {
        "lora": peft.LoraConfig(r=2, target_modules="all-linear", **task),
        "dora": peft.LoraConfig(r=2, use_dora=True, **task),
        "ia3": peft.IA3Config(**task),
        "prefix": peft.PrefixTuningConfig(num_virtual_tokens=2, **task),
    }
    return {name: adapt(name, config) for name, config in configs.items()}


def diffusers():
    import diffusers
    from diffusers.training_utils import EMAModel

    def noise(*shape, seed):
        return torch.randn(shape, generator=torch.Generator().manual_seed(seed)).to(DEVICE)

    torch.manual_seed(0)
    sizes = {"block_out_channels": (8, 8), "layers_per_block": 1, "norm_num_groups": 4}
    unet = diffusers.UNet2DModel(
        sample_size=8,
        down_block_types=("DownBlock2D", "AttnDownBlock2D"),
        up_block_types=("AttnUpBlock2D", "UpBlock2D"),
        attention_head_dim=4,
        **sizes,
    )
    autoencoder = diffusers.AutoencoderKL(
        down_block_types=("DownEncoderBlock2D",) * 2,
        up_block_types=("UpDecoderBlock2D",) * 2,
        **sizes,
    )
    transformer = diffusers.DiTTransformer2DModel(
        2, 4, in_channels=4, num_layers=1, norm_num_groups=4, sample_size=4, num_embeds_ada_norm=10
    )
    for model in (unet, autoencoder, transformer):
        model.to(DEVICE)
    unet.enable_gradient_checkpointing()
    transformer.eval()  # It would drop labels at random.
    scheduler, average = diffusers.DDPMScheduler(100), EMAModel(unet.parameters())
    images, times = noise(4, 3, 8, 8, seed=9).tanh(), torch.tensor([3, 30, 60, 90]).to(DEVICE)

    def denoising(step):
        average.step(unet.parameters())
        added = noise(*images.shape, seed=step)
        noisy = scheduler.add_noise(images, added, times + step)
        return functional.mse_loss(unet(noisy, times + step).sample, added)

    def reconstruction(step):
        posterior = autoencoder.encode(images).latent_dist
        decoded = autoencoder.decode(posterior.sample(torch.Generator().manual_seed(step))).sample
        return functional.mse_loss(decoded, images) + 1e-3 * posterior.kl().mean()

    def in_latent_space(step):
        latents = noise(4, 4, 4, 4, seed=step)
        return functional.mse_loss(transformer(latents, times, times % 10).sample, latents)

    results = {
        "unet": descend(unet, denoising),
        "autoencoder": descend(autoencoder, reconstruction),
        "transformer": descend(transformer, in_latent_space),
    }
    average.copy_to(unet.parameters())
    diffusers.DDPMPipeline(unet, scheduler).save_pretrained(FOLDER / "pipeline")
    pipeline = diffusers.DDPMPipeline.from_pretrained(FOLDER / "pipeline").to(DEVICE)
    for name in ("DDPM", "DDIM", "DPMSolverMultistep"):
        pipeline.scheduler = getattr(diffusers, f"{name}Scheduler").from_config(scheduler.config)
        made = pipeline(2, torch.Generator().manual_seed(0), 3, output_type="np")
        results[name] = torch.from_numpy(made.images)
    return results


def sentence_transformers():
    import sentence_transformers as library
    import transformers
    from datasets import Dataset
    from sentence_transformers import cross_encoder
    from sentence_transformers.sentence_transformer import losses

    torch.manual_seed(0)
    config = transformers.BertConfig(
        vocab_size=15,
        hidden_size=16,
        intermediate_size=24,
        num_hidden_layers=1,
        num_attention_heads=2,
        hidden_dropout_prob=0,
        attention_probs_dropout_prob=0,
        initializer_range=0.2,
        num_labels=1,
    )
    transformers.BertForSequenceClassification(config).save_pretrained(FOLDER / "bert")
    tokenizer().save_pretrained(FOLDER / "bert")
    pairs = Dataset.from_dict({"anchor": TEXTS[:12], "positive": TEXTS[12:]})
    start = library.SentenceTransformer(str(FOLDER / "bert"), device="cpu")

    def embed(make_loss):
        model = copy.deepcopy(start).to(DEVICE)
        arguments = library.SentenceTransformerTrainingArguments(FOLDER / "run", **TRAINING)
        trainer = library.SentenceTransformerTrainer(model, arguments, pairs, loss=make_loss(model))
        results = trained(trainer)
        model.save(str(FOLDER / "trained"))
        loaded = library.SentenceTransformer(str(FOLDER / "trained"), device=DEVICE)
        vectors = loaded.encode(TEXTS, batch_size=5, convert_to_tensor=True)
        assert vectors.device.type == DEVICE
        similar = loaded.similarity(vectors[:3], vectors).cpu()
        return *results, similar, torch.from_numpy(loaded.encode(TEXTS[:2]))

    def rerank():
        model = library.CrossEncoder(str(FOLDER / "bert"), device=DEVICE)
        arguments = cross_encoder.CrossEncoderTrainingArguments(FOLDER / "run", **TRAINING)
        labelled = pairs.add_column("label", [float(n % 2) for n in range(12)])
        results = trained(cross_encoder.CrossEncoderTrainer(model, arguments, labelled))
        return *results, torch.from_numpy(model.predict([TEXTS[:2], TEXTS[2:4]]))

    return {
        "ranking": embed(losses.MultipleNegativesRankingLoss),
        "cached": embed(lambda m: losses.CachedMultipleNegativesRankingLoss(m, mini_batch_size=2)),
        "reranker": rerank(),
    }


if __name__ == "__main__":
    torch.save(globals()[sys.argv[1]](), FOLDER / "results.pt")
