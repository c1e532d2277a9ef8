import pytest

CHAT_TEMPLATE = (
    "<s>Judge: {% for m in messages %}{{ m.role }}: {{ m.content }}\n{% endfor %}</s>answer:"
    "{% if add_generation_prompt and enable_thinking is not false %}<think>{% endif %}"
)


@pytest.fixture(scope="session")
def save_tiny_model(tmp_path_factory):
    """Saves a model with random weights and a byte-level tokenizer, and returns its directory."""

    def save_model(class_name, *, chat=False, **options):
        import tokenizers
        import torch
        import transformers

        alphabet = ["<s>", "</s>", "<pad>", "<mask>", *sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())]
        backend = tokenizers.Tokenizer(tokenizers.models.BPE({c: n for n, c in enumerate(alphabet)}, []))
        backend.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
        backend.decoder = tokenizers.decoders.ByteLevel()
        special_tokens = dict(
            zip(("bos_token", "eos_token", "pad_token", "mask_token"), alphabet, strict=False)
        )
        tokenizer = transformers.PreTrainedTokenizerFast(
            tokenizer_object=backend, model_max_length=400, **special_tokens
        )
        tokenizer.chat_template = CHAT_TEMPLATE if chat else None
        model_class = getattr(transformers, class_name)
        sizes = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 2, "head_dim": 16}
        heads = {"num_attention_heads": 2, "num_key_value_heads": 1}
        config = model_class.config_class(
            vocab_size=len(alphabet), pad_token_id=2, initializer_range=0.2, **sizes, **heads, **options
        )
        torch.manual_seed(0)
        directory = tmp_path_factory.mktemp("model")
        model_class(config).save_pretrained(directory)
        tokenizer.save_pretrained(directory)
        return directory

    return save_model
