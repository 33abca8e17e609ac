"""For people who train networks: named channels, loaders, one trainer, and a network as a method."""
