name: tabular
embedding: null  # numbers per column; null suits a setting to the data's size
bins: null  # per numeric column; 0 feeds the scaled number itself
smooth: true  # without bins: scale by quartiles, clip softly, and learn each number's scale
frequencies: null  # of a smooth number's periodic embedding; null: 8 up to 40 numbers, else 0
sparse: null  # update only the embeddings that a step uses; null: from 20,000 categories in all
# Under any encoder, `text` and `image` choose backbones: encoder.text.model=NAME encoder.text.mode=finetune
