"""Tiny sentence-transformers models of each build, saved in the working folder."""

import shutil
from pathlib import Path

import tokenizers
import torch
import transformers
from backbones import TINY, WORDS
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer import modules


def cased_bert():
    vocabulary = {token: at for at, token in enumerate(["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *WORDS])}
    transformers.BertTokenizer(vocabulary, do_lower_case=False).save_pretrained("cased")
    config = transformers.BertConfig(vocab_size=14, intermediate_size=32, max_position_embeddings=24, **TINY)
    transformers.BertModel(config).save_pretrained("cased")
    return "cased"


def t5(bert):
    transformers.AutoTokenizer.from_pretrained(bert, model_max_length=24).save_pretrained("t5")
    config = transformers.T5Config(vocab_size=12, d_model=16, d_kv=8, d_ff=16, num_layers=2, num_heads=2)
    transformers.T5EncoderModel(config).save_pretrained("t5")
    return "t5"


def sentence_folder(kind, bert):
    """A model of that kind in `own/`."""
    torch.manual_seed(0)
    if kind == "plain":
        return shutil.copytree(bert, "own")
    if kind == "static":
        first = modules.StaticEmbedding(tokenizers.Tokenizer.from_file(f"{bert}/tokenizer.json"), embedding_dim=16)
    else:
        first = modules.Transformer(cased_bert() if kind == "lower case" else t5(bert) if kind == "t5" else bert)
    steps = {
        "dense": [modules.Pooling(16, "cls"), modules.Dense(16, 6), modules.LayerNorm(6), modules.Normalize()],
        "mixed": [modules.Pooling(16, ["max", "mean", "weightedmean", "lasttoken"])],
        "prompt": [modules.Pooling(16, include_prompt=False)],
        "static": [],
    }.get(kind, [modules.Pooling(16)])
    options = {
        "prompt": {"prompts": {"ask": "was it fine "}, "default_prompt_name": "ask"},
        "truncated": {"truncate_dim": 5},
    }.get(kind, {})
    SentenceTransformer(modules=[first, *steps], **options).save("own", create_model_card=False)
    if kind == "lower case":  # as the library's earlier versions wrote it
        Path("own/sentence_bert_config.json").write_text('{"max_seq_length": 12, "do_lower_case": true}')
    return "own"
