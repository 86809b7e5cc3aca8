"""The native backend, which compiles a recording to machine code for this CPU.

1. `layouts` puts the channels last in the temporaries around convolutions.
2. `lowering` turns each operation into loops and matrix products, by a rule or a decomposition.
3. `fusion` drops unused results and merges loops, and `schedule` gives the tasks to threads.
4. The `*_code` modules write a function for each task, at the host's vector width.
5. `program` binds the code to memory, and `runtime` has each thread walk a table of functions.

The first four give a `Compiled` value, which holds no address and no Python float. A recording that
differs from a recent one only in those is lowered and bound, and no more. For the C export,
`frozen` turns what depends only on weights into constants, and `c_code` prints the rest.

Left to torch are random numbers, so that they are torch's own, large depthwise convolutions, large
bfloat16 products, sorts of over 128 elements, linear algebra, and binary cross-entropy on
probabilities, which checks their range. `Program.left_to_torch` lists them.

NaN and infinity spread as in torch, except that a weight which a one-hot input skips reaches no
row. An index out of range raises `IndexError`. Denormal numbers are kept, except in state that
decays in place. Among equal elements `topk` takes the first, where torch promises no order.
"""
