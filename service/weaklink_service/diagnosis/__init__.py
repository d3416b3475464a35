"""Find where a converted model, the candidate, differs from its reference, and patch it.

1. `lowering` writes every form of conversion as float32 nodes, with explicit rounding between them.
2. `matching` pairs the candidate's tensors with the reference's, which cuts it into `parts`.
3. `ranking` turns each part on alone in a sound `baseline`, and measures the harm.
4. `evidence` says what is wrong with a part, and `proposals` lists its `cures`.
5. `patching` writes the candidate again, with some cures.

`diagnose` runs the first four steps, and `pair` holds the two models between calls.
"""
