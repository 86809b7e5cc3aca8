"""Guards: facts about the Python state that some code can reach, for as long as which it repeats.

A call is a function of its tensors and of that state. `trace` notes the lines that a call runs,
`reach` finds what those lines can read, and `facts` tells whether any of it has changed since.
"""
