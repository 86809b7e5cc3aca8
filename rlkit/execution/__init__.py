"""Recording a step of torch code once, and repeating it without running its Python."""
