"""An instruction-tuned model that runs on this machine, and a relevance judge that uses it."""

import logging
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from docmcp_lab.retrieval.models.runtimes.pytorch import translate_load_errors
from docmcp_lab.retrieval.models.spec import ModelSpec

_JUDGE_PROMPT = (
    "Documentation: {passage}\n\nQuestion: {query}\n\n"
    "Is this documentation relevant to the question? Answer yes or no."
)
# Small models are biased towards "no", and a false negative costs more than a false positive.
_MIN_LOG_ODDS = -2.0

# transformers logs this for every T5 model with an untied output layer, which is correct for flan-t5.
logging.getLogger("transformers.modeling_utils").addFilter(
    lambda record: "we will NOT tie them" not in record.getMessage()
)


class LocalLlm:
    def __init__(self, spec: ModelSpec, directory: Path, device: str) -> None:
        self.revision = spec.revision
        self._lock = threading.Lock()
        with translate_load_errors(spec.name):
            import transformers

            self._tokenizer = transformers.AutoTokenizer.from_pretrained(directory)
            self._seq2seq = transformers.AutoConfig.from_pretrained(directory).is_encoder_decoder
            loader = getattr(transformers, f"AutoModelFor{'Seq2Seq' if self._seq2seq else 'Causal'}LM")
            dtype = "float32" if device == "cpu" else "auto"
            self._model = loader.from_pretrained(directory, dtype=dtype).to(device).eval()

    def generate(self, prompt: str, max_new_tokens: int) -> tuple[str, int]:
        """The greedily decoded reply, and the token count of prompt and reply together."""
        with self._lock:
            inputs = self._tokenize_prompt(prompt)
            output_ids = self._model.generate(**inputs, max_new_tokens=max_new_tokens, do_sample=False)[0]
            prompt_length = inputs["input_ids"].shape[1]
            reply_ids = output_ids[1 if self._seq2seq else prompt_length :]
            reply = self._tokenizer.decode(reply_ids, skip_special_tokens=True)
        return reply.strip(), prompt_length + len(reply_ids)

    def compute_log_odds(self, prompt: str) -> tuple[float, int]:
        """The log odds of "yes" against "no" as the first token of the reply, and the token count."""
        import torch

        with self._lock, torch.inference_mode():
            inputs = self._tokenize_prompt(prompt)
            if self._seq2seq:
                inputs["decoder_input_ids"] = torch.tensor([[self._model.config.decoder_start_token_id]])
            logits = self._model(**inputs.to(self._model.device)).logits[0, -1].float()
            yes, no = (logits[self._get_token_ids(word)].logsumexp(0) for word in ("yes", "no"))
        return float(yes - no), inputs["input_ids"].shape[1] + 1

    def _get_token_ids(self, word: str) -> list[int]:
        encodings = self._tokenizer([word, word.title()], add_special_tokens=False)["input_ids"]
        return sorted({token_ids[0] for token_ids in encodings})

    def _tokenize_prompt(self, prompt: str) -> Any:
        if is_chat := bool(self._tokenizer.chat_template):
            messages = [{"role": "user", "content": prompt}]
            # Otherwise a reasoning model's first token is "<think>".
            prompt = self._tokenizer.apply_chat_template(
                messages, tokenize=False, add_generation_prompt=True, enable_thinking=False
            )
        inputs = self._tokenizer(prompt, return_tensors="pt", add_special_tokens=not is_chat, verbose=False)
        return inputs.to(self._model.device)


class LocalJudge:
    """Reads probabilities instead of generated text, so a reply cannot be malformed."""

    def __init__(self, llm: LocalLlm) -> None:
        self.identity = (llm.revision, _JUDGE_PROMPT, _MIN_LOG_ODDS)
        self._llm = llm

    def __call__(self, query: str, passages: Sequence[str]) -> tuple[list[int], int]:
        prompts = (_JUDGE_PROMPT.format(passage=passage, query=query[:1000]) for passage in passages)
        log_odds, token_counts = zip(*map(self._llm.compute_log_odds, prompts), strict=True)
        relevant_indexes = [index for index, value in enumerate(log_odds) if value > _MIN_LOG_ODDS]
        return sorted(relevant_indexes, key=lambda index: -log_odds[index]), sum(token_counts)
