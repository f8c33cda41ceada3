"""How pretrained models read text and images."""

from polytask.core.settings import Record


class BackboneRules(Record):
    """A part of `Rules`."""

    # Texts take all the steps of sentence-transformers. Pictures keep their 16 bits, and are neither masked nor mirrored.
    reads_backbones_whole: bool = False
    # A run's fingerprint has the cells that a backbone encoded, and not the vectors that it made of them.
    fingerprints_backbone_cells: bool = False
