# @package _global_
# Query a Bayesian network: P(burglary | John calls), or your file, nodes and evidence.
#   qdiff task=bayes shots=4096
#   qdiff task=bayes network=asia.bif query=lung 'evidence={xray:yes,dysp:yes}'
network: null  # a BIF, XMLBIF, NET or XDSL file, or an example's name: burglary, asia, alarm, ...
query: null  # a node or a list of nodes; null asks about all that are not observed
evidence: null  # {node: state, other: [state, state], ...}
likelihood: null  # soft evidence, {node: [a number for each state], ...}
do: null  # interventions, {node: state, ...}
answer: posterior  # or most_probable, or resources: what the query would cost a processor
evidence_probability: null  # for resources, a guess where the network is too dense to contract
precision: null  # in place of shots: the half-width of the 95% intervals
max_rounds: null  # the depth budget; null is 1000 without noise, else 2
max_qubits: 26
