"""The native backend, which compiles a recording to machine code for this CPU."""
