name: tabular
embedding: null  # numbers per column; null suits both settings to the data's size
bins: null  # per numeric column; 0 feeds the scaled number itself
sparse: null  # update only the embeddings that a step uses; null: from 20,000 categories in all
