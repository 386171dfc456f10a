model: m_1
design: {N: 4, K: 3, S: 5}
replicates: 8
draws: 250
seed: 1
