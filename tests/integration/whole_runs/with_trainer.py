"""The `transformers` Trainer, or in the variant "trl" an SFTTrainer. Both need the same global batch after a resume."""

import the_run as run
import torch
import transformers

import shardstore as ss

FIELDS = ("input_ids", "labels")


def make_model():
    sizes = {"hidden_size": 4, "intermediate_size": 4, "num_hidden_layers": 1, "num_attention_heads": 1}
    model = transformers.LlamaForCausalLM(transformers.LlamaConfig(vocab_size=259, **sizes))

    def note(embedding, inputs):
        if embedding.training:
            run.log("train", inputs[0])
        else:
            validated.append({"input_ids": inputs[0]})

    model.get_input_embeddings().register_forward_pre_hook(note)
    return model


class Control(transformers.TrainerCallback):
    def on_step_end(self, arguments, state, control, **_):
        control.should_save = control.should_training_stop = state.global_step == run.LAST_STEP

    def on_evaluate(self, *_, **__):
        run.validate(validated)
        validated.clear()


validated = []
settings = {
    "output_dir": str(run.FOLDER),
    "num_train_epochs": run.EPOCHS,
    "per_device_train_batch_size": run.BATCH_SIZE * 2 // run.WORLD_SIZE,
    "per_device_eval_batch_size": run.BATCH_SIZE,
    "train_sampling_strategy": "sequential",
    "eval_strategy": "steps",
    "eval_steps": run.STEPS_BETWEEN_VALIDATIONS,
    "use_cpu": True,
    "bf16": False,
    "report_to": "none",
}
train = run.mixture(fields=FIELDS)
# It has other rows in each epoch, and a cached loader mustn't count evaluations as epochs.
validation = ss.Mixture({"val": run.held_out(fields=FIELDS)}, [1], rows=8)
if run.VARIANT == "trl":
    import tokenizers
    import trl

    vocabulary = tokenizers.Tokenizer(tokenizers.models.WordLevel({"pad": 0, "bos": 1, "eos": 2}))
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=vocabulary, pad_token="pad", eos_token="eos")
    config = trl.SFTConfig(dataset_kwargs={"skip_prepare_dataset": True}, gradient_checkpointing=False, **settings)
    datasets = {"train_dataset": ss.sft_dataset(train), "eval_dataset": ss.sft_dataset(validation)}
    trainer = trl.SFTTrainer(make_model(), config, processing_class=tokenizer, callbacks=[Control], **datasets)
else:
    arguments = transformers.TrainingArguments(dataloader_num_workers=1, dataloader_persistent_workers=True, **settings)
    datasets = {"train_dataset": train, "eval_dataset": validation}
    trainer = transformers.Trainer(make_model(), arguments, callbacks=[Control], **datasets)
trainer.train(resume_from_checkpoint=run.IS_RESUMED)
if torch.distributed.is_initialized():
    torch.distributed.destroy_process_group()
