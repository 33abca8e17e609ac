from delensbench.sky.threads import pooled_thread_count, thread_count, use_threads
from delensbench.storage.jobs import Job, Task


def test_tasks_share_the_cores_and_pool_them_for_work_done_one_at_a_time():
    tasks = {str(number): Task(lambda: (thread_count(), pooled_thread_count())) for number in range(4)}
    with use_threads(8):
        assert set(Job("Counting", tasks).run().values()) == {(2, 8)}
