"""Fine-tune a checkpoint on shares of votes, and keep the epoch with the lowest JSD.

Replace the demo by your own gold, and never train or select on a test split.
"""

import datasets
import evaluate
import torch
import transformers

import dnli_bench

checkpoint = "cross-encoder/nli-MiniLM2-L6-H768"
tokenizer = transformers.AutoTokenizer.from_pretrained(checkpoint)
model = transformers.AutoModelForSequenceClassification.from_pretrained(checkpoint, dtype="float32")

task = dnli_bench.load_task("demo")
votes = task.dev  # or dnli_bench.load_gold("train.jsonl").full
# Checkpoints order their labels differently, so put the votes in this one's order.
order = [task.labels.index(model.config.id2label[index].lower()) for index in range(len(task.labels))]
premises, hypotheses = map(list, zip(*votes.texts, strict=True))
rows = {**tokenizer(premises, hypotheses, truncation=True), "labels": votes.human[:, order].tolist()}
data = datasets.Dataset.from_dict(rows).train_test_split(0.25, seed=0)
metric = evaluate.load(dnli_bench.EVALUATE_MODULE)


def soft_label_loss(outputs, labels, num_items_in_batch=None):
    # Left to itself, the model takes float labels for a multi-label task.
    return torch.nn.functional.cross_entropy(outputs.logits, labels)


def only_logits(outputs, labels):
    return outputs[0] if isinstance(outputs, tuple) else outputs  # BART also returns its encoder's states


def compute_metrics(output):
    scores = metric.compute(predictions=output.predictions, references=output.label_ids, from_logits=True)
    return {key: scores[key] for key in ("jsd", "kl", "accuracy")}


trainer = transformers.Trainer(
    model,
    transformers.TrainingArguments(
        "soft-label-model",
        learning_rate=2e-5,
        eval_strategy="epoch",
        save_strategy="epoch",
        save_total_limit=1,
        load_best_model_at_end=True,
        metric_for_best_model="jsd",
        greater_is_better=False,
    ),
    train_dataset=data["train"],
    eval_dataset=data["test"],
    processing_class=tokenizer,
    compute_loss_func=soft_label_loss,
    preprocess_logits_for_metrics=only_logits,
    compute_metrics=compute_metrics,
)
trainer.train()
print(trainer.evaluate()["eval_jsd"])
