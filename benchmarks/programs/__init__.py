"""Whole programs whose shapes or paths change, as people write them for an eager library: with no padding to help it.

Each function sets a program up and gives its steps. A step takes its data from NumPy, and ends by reading its loss.
"""

from functools import partial

from benchmarks.programs import networks, sequences, simulations, small, staples
from benchmarks.programs.program import Program

STAPLES = {
    "lengths": Program(partial(staples.tagger, padded=False), 100),
    "masked-loss": Program(partial(staples.tagger, padded=True), 100),
    "graphs": Program(staples.graphs, 100),
    "agent": Program(staples.agent, 50),
    "filter": Program(staples.kalman_filter, 10),
    "sampling": Program(staples.sampling, 40),
    "embedding": Program(staples.embedding, 100),
}
VARIED = {
    "particles": Program(simulations.particles, 120),
    "sets": Program(networks.sets, 300),
    "attention": Program(networks.attention, 200),
    "text-cnn": Program(networks.text_cnn, 60),
    "neural-ode": Program(simulations.neural_ode, 70),
    "maml": Program(networks.maml, 100),
    "crf": Program(sequences.crf, 240),
    "point-clouds": Program(networks.point_clouds, 100),
    "images": Program(networks.images, 70),
    "seq2seq": Program(sequences.seq2seq, 60),
    "lstm": Program(sequences.lstm, 60),
    "beam-search": Program(sequences.beam_search, 150),
    "hmm": Program(sequences.hmm, 80),
    "experts": Program(networks.experts, 130),
    "vae": Program(networks.vae, 330),
    "molecules": Program(simulations.molecules, 800),
    "graph-attention": Program(networks.graph_attention, 130),
    "hmc": Program(simulations.hmc, 240),
    "factorisation": Program(networks.factorisation, 400),
    "dqn": Program(networks.dqn, 300),
    "gaussian-process": Program(simulations.gaussian_process, 200),
    "detection": Program(networks.detection, 300),
}
NARROW = {
    "narrow-mlp": Program(small.regression, 40),
    "narrow-attention": Program(small.attention, 40),
    "narrow-selection": Program(small.selection, 40),
    "narrow-cache": Program(small.growing_cache, 40),
}
PROGRAMS = STAPLES | VARIED | NARROW | {"one-op": Program(small.one_op, 1000)}
