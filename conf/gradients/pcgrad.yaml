name: pcgrad
