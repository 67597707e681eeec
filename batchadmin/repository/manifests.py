"""Manifests, and the chains that corrections make of them."""

from collections.abc import Iterable

from django.db.models import Q, QuerySet
from django.utils import timezone

from batchadmin import db
from batchadmin.definition.job import Job
from batchadmin.repository.models import Manifest, Status


def light() -> QuerySet[Manifest]:
    """Manifests with their instances' summaries, and without the large columns that only verifying needs."""
    return Manifest.objects.defer("block_digests", "passage_sums", "mended_records").select_related("instance__summary")


def of_instance(instance_id: int) -> Manifest | None:
    return Manifest.objects.filter(pk=instance_id).first()


def with_id(jobs: Iterable[Job], manifest_id: str) -> list[Manifest]:
    return list(light().filter(job_name__in=[job.name for job in jobs], manifest_id=manifest_id).order_by("pk"))


def latest_ids(jobs: Iterable[Job], limit: int = 100) -> list[str]:
    """The ids of the newest manifests that are not corrections."""
    originals = Manifest.objects.filter(job_name__in=[job.name for job in jobs], corrects=None).order_by("-pk")
    return list(originals.values_list("manifest_id", flat=True)[:limit])


def with_bytes(job_name: str, sha256: str) -> list[Manifest]:
    """The job's manifests with this digest, newest first, except those that were skipped or had no records."""
    twins = light().filter(job_name=job_name, sha256=sha256, same_as=None)
    return list(twins.exclude(record_count=0).order_by("-pk"))


def with_digest_like(job_name: str, start: str) -> list[Manifest]:
    """A list of at most one: the newest manifest whose digest begins with `start`, and that has not been undone."""
    found = light().filter(job_name=job_name, sha256__range=(start, start + "g"), same_as=None)
    return standing(found.order_by("pk"))[-1:]


def skipped_for(instance_id: int) -> list[Manifest]:
    """The standing manifests that imported nothing, because they have this one's bytes."""
    return standing(light().filter(same_as=instance_id).order_by("pk"))


def chain(manifest: Manifest) -> list[Manifest]:
    """The stored manifests that it corrects or is corrected by, and itself. The first is the original."""
    origin = manifest.origin_id or manifest.pk
    if not origin:  # it is not stored yet, and corrects nothing
        return []
    return list(light().filter(Q(pk=origin) | Q(origin=origin)).order_by("pk"))


def standing(manifests: Iterable[Manifest]) -> list[Manifest]:
    """Those that have not been undone."""
    return [each for each in manifests if not each.instance.summary.is_undone]


def last_standing(manifest: Manifest) -> Manifest:
    """The last whole input of its chain that has not been undone, or else itself."""
    later = [each for each in standing(chain(manifest)) if each.pk >= manifest.pk and not each.mends_id]
    return later[-1] if later else manifest


def ancestors(manifest: Manifest) -> list[Manifest]:
    if not manifest.corrects_id:
        return []
    return [each for each in chain(manifest) if each.pk <= manifest.corrects_id]


def latest_correction(instance_id: int) -> int:
    """The instance that has taken over this one's work, or this one."""
    in_a_chain = Manifest.objects.filter(Q(pk=instance_id, origin__isnull=False) | Q(origin=instance_id))
    if not in_a_chain.exists():  # the usual case, which this spares two wide queries
        return instance_id
    return last_standing(light().get(pk=instance_id)).pk


def correction_chain(job: Job, manifest_id: str) -> dict[str, str]:
    """The status of that manifest's instance and of every other in its chain, by id. The original comes first."""
    found = (each for manifest in with_id([job], manifest_id) for each in chain(manifest))
    return {each.manifest_id: Status(each.instance.summary.status).value for each in found}


def note_verified(manifest: Manifest) -> None:
    Manifest.objects.filter(pk=manifest.pk).update(
        source=manifest.source, kept=manifest.kept, verified_at=timezone.now(), changed_sha256=""
    )


@db.read_committed()
def note_remote_version(instance_id: int, version: str) -> None:
    Manifest.objects.filter(pk=instance_id).update(remote_version=version)


@db.read_committed()
def note_changed(instance_id: int, sha256: str) -> None:
    Manifest.objects.filter(pk=instance_id).update(changed_sha256=sha256)


@db.read_committed()
def note_restored(instance_ids: Iterable[int]) -> None:
    marked = Manifest.objects.filter(pk__in=instance_ids).exclude(changed_sha256="")
    changed = list(marked.values_list("pk", flat=True))
    if changed:  # on SQLite, even an UPDATE of no rows waits for the write lock
        Manifest.objects.filter(pk__in=changed).update(changed_sha256="")
