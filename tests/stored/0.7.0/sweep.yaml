model: m_1
design: {N: 4, K: 3, S: 5}
replicates: 2
draws: 250
sweep: {seed: [1, 2]}
