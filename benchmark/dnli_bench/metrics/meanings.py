"""A sentence on each metric, for pages that explain those that they show."""

MEANINGS = {
    "jsd": "JSD is the Jensen-Shannon distance between the prediction and the votes, averaged over items: 0 is a "
    "perfect match.",
    "kl": "KL, the Kullback-Leibler divergence, punishes misplaced confidence more.",
    "accuracy": "Accuracy is how often the likeliest label is the one with the most votes.",
    "wasserstein": "Wasserstein is how many steps of the scale a prediction must move to match the votes, averaged "
    "over items. It alone counts a near miss for less than a far one.",
    "pearson": "Pearson is the correlation between the predicted and the human probabilities: 1 is the best.",
    "spearman": "Spearman is the correlation between their ranks.",
    "tvd": "TVD is half the sum of the differences between the predicted and the voted shares.",
    "manhattan": "Manhattan is the sum of the differences between the predicted and the voted shares.",
    "brier": "Brier is the sum of the squared differences between the predicted and the voted shares.",
    "cross_entropy": "Cross-entropy is how surprising the votes are under the prediction, in nats.",
    "js_divergence": "JS divergence is the square of each item's JSD.",
    "js_divergence_bits": "JS divergence (bits) is the square of each item's JSD, in bits.",
    "entce": "EntCE is the difference between the entropies of the prediction and of the votes.",
    "rankcs": "RankCS is the share of items whose labels are predicted in the order of their votes.",
}
