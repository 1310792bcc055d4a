from django.db import models

UNFINISHED_STATES = ("queued", "running")


class Trace(models.Model):
    """A trace that a user uploaded. Its chunks hold the file as it came."""

    name = models.CharField(max_length=200)
    size_bytes = models.PositiveBigIntegerField(null=True, help_text="Null until every chunk is stored")
    requests = models.PositiveBigIntegerField()
    created_at = models.DateTimeField(auto_now_add=True)

    def __str__(self) -> str:
        return self.name


class TraceChunk(models.Model):
    trace = models.ForeignKey(Trace, models.CASCADE, related_name="chunks")
    number = models.PositiveIntegerField()
    compressed = models.BinaryField(help_text="With zlib")

    class Meta:
        constraints = [models.UniqueConstraint(fields=["trace", "number"], name="one_chunk_a_number")]

    def __str__(self) -> str:
        return f"chunk {self.number}"


class Simulation(models.Model):
    """A what-if or a plan. It has no state of its own, because that follows from the states of its runs."""

    name = models.CharField(max_length=200, blank=True)
    kind = models.CharField(max_length=16, help_text="study or plan")
    input = models.JSONField(help_text="A Study or a PlannerInput, in full")
    request = models.TextField(blank=True, default="", help_text="As JSON text, since JSONB reorders keys")
    fingerprint = models.CharField(
        max_length=64, null=True, blank=True, unique=True, help_text="A repeated start has the same one"
    )
    assumptions = models.JSONField(default=list)
    trace = models.ForeignKey(Trace, models.PROTECT, null=True, related_name="simulations")
    author = models.CharField(max_length=200)
    created_at = models.DateTimeField(auto_now_add=True)

    def __str__(self) -> str:
        return f"simulation {self.pk}"


class Run(models.Model):
    """One point of a what-if with one seed, or the whole of a plan. A worker claims it on a lease."""

    simulation = models.ForeignKey(Simulation, models.CASCADE, related_name="runs")
    number = models.PositiveIntegerField()
    settings = models.JSONField(default=list, help_text="Pairs of key and value, since JSONB reorders keys")
    scenario = models.JSONField(help_text="A twin.specs.scenario.Scenario, in full")
    state = models.CharField(max_length=16, default="queued", db_index=True)
    attempt = models.PositiveIntegerField(default=0, help_text="Fences a worker whose lease has lapsed")
    lease_until = models.FloatField(default=0)
    started_at = models.DateTimeField(null=True, blank=True, help_text="Of the latest attempt")
    progress = models.FloatField(default=0)
    version = models.CharField(max_length=63, blank=True, help_text="Of the Twinpath that ran it")
    outcome = models.TextField(blank=True, help_text="As JSON")
    refused = models.BooleanField(default=False, help_text="The outcome is a refusal, with no figures")
    error = models.TextField(blank=True)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["simulation", "number"], name="one_run_a_number")]

    def __str__(self) -> str:
        return f"run {self.number}"
