# Needs the box2d extra.
id: LunarLander-v3
