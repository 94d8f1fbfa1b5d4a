; The fixed native code: the entry from Python, the worker pool, and reference-counted boxes.
; Names with a dollar sign are filled in by support.py.

declare ptr @malloc(i64)
declare void @free(ptr)
declare i32 @return_pages(i64)
declare i32 @sched_yield()
declare i64 @pthread_self()
declare i32 @clock_gettime(i32, ptr)
declare i32 @pthread_mutex_lock(ptr)
declare i32 @pthread_mutex_unlock(ptr)
declare i32 @pthread_cond_wait(ptr, ptr)
declare i32 @pthread_cond_broadcast(ptr)
declare ptr @PyEval_SaveThread()
declare void @PyEval_RestoreThread(ptr)
declare i32 @PyGILState_Ensure()
declare void @PyGILState_Release(i32)
declare i32 @PyErr_CheckSignals()
declare ptr @PyErr_Occurred()
declare ptr @PyLong_FromLongLong(i64)
declare void @Py_DecRef(ptr)
declare i64 @llvm.smin.i64(i64, i64)
declare i64 @llvm.ctlz.i64(i64, i1)
declare void @llvm.prefetch.p0(ptr, i32, i32, i32)
$pause_declaration
$float_mode_functions

; ---- The pool. One job runs at a time; a caller that finds it busy does its work alone. ----

@threads = global i64 1, align 64
@mutex = global [128 x i8] zeroinitializer, align 64
@wakeup = global [128 x i8] zeroinitializer, align 64
@sleepers = global i64 0, align 64
@busy = global i64 0, align 64
; The unclaimed chunks: the first in the low half, the end in the high half. The caller claims from the front
; and workers from the back, so that a thread tends to meet the same rows in one kernel after another.
@unclaimed = global i64 0, align 64
@job = global [5 x i64] zeroinitializer, align 64   ; kernel, args, units, chunks, the caller's float mode
@finished = global i64 0, align 64                  ; chunks done in the low half, faults in the high half

define internal i64 @now() {
  %time = alloca [2 x i64]
  call i32 @clock_gettime(i32 $clock, ptr %time)
  %seconds = load i64, ptr %time
  %second = getelementptr i64, ptr %time, i64 1
  %nanoseconds = load i64, ptr %second
  %whole = mul i64 %seconds, 1000000000
  %total = add i64 %whole, %nanoseconds
  ret i64 %total
}

; Claims and runs one chunk; false if none is left. A job cannot end while one of its chunks is claimed.
define internal i1 @run_chunk(i1 %from_front) {
entry:
  br label %look
look:
  %word = load atomic i64, ptr @unclaimed seq_cst, align 8
  %first = and i64 %word, 4294967295
  %end = lshr i64 %word, 32
  %some = icmp ult i64 %first, %end
  br i1 %some, label %claim, label %none
claim:
  %change = select i1 %from_front, i64 1, i64 -4294967296
  %claimed = add i64 %word, %change
  %swap = cmpxchg ptr @unclaimed, i64 %word, i64 %claimed seq_cst seq_cst
  %won = extractvalue { i64, i1 } %swap, 1
  br i1 %won, label %run, label %look
run:
  %last = sub i64 %end, 1
  %chunk = select i1 %from_front, i64 %first, i64 %last
  %kernel = load ptr, ptr @job
  %args = load ptr, ptr getelementptr (i64, ptr @job, i64 1)
  %units = load i64, ptr getelementptr (i64, ptr @job, i64 2)
  %chunks = load i64, ptr getelementptr (i64, ptr @job, i64 3)
  %before = mul i64 %units, %chunk
  %through = add i64 %before, %units
  %begin = udiv i64 %before, %chunks
  %stop = udiv i64 %through, %chunks
  br i1 %from_front, label %work, label %compare
compare:
  ; A worker rounds, and flushes to zero, as the caller does now. Any library may have changed that.
  %wanted = load i64, ptr getelementptr (i64, ptr @job, i64 4)
  %own = call i64 @float_mode()
  %agrees = icmp eq i64 %own, %wanted
  br i1 %agrees, label %work, label %adopt
adopt:
  call void @set_float_mode(i64 %wanted)
  br label %work
work:
  %fault = call i64 %kernel(ptr %args, i64 %begin, i64 %stop)
  %faults = shl i64 %fault, 32
  %report = add i64 %faults, 1
  atomicrmw add ptr @finished, i64 %report seq_cst
  ret i1 true
none:
  ret i1 false
}

define ptr @worker(ptr %unused) {
entry:
  br label %rested
rested:
  %since = call i64 @now()
  br label %spin
spin:
  %turn = phi i64 [0, %rested], [%next, %idle], [0, %clock]
  %ran = call i1 @run_chunk(i1 false)
  br i1 %ran, label %rested, label %idle
idle:
  $pause
  %next = add i64 %turn, 1
  %soon = icmp ult i64 %next, 256
  br i1 %soon, label %spin, label %clock
clock:
  call i32 @sched_yield()
  %time = call i64 @now()
  %waited = sub i64 %time, %since
  %patient = icmp slt i64 %waited, $spin_nanoseconds
  br i1 %patient, label %spin, label %sleep
sleep:
  ; A job posted just before this may be missed. Its caller then does it alone.
  call i32 @pthread_mutex_lock(ptr @mutex)
  atomicrmw add ptr @sleepers, i64 1 seq_cst
  call i32 @pthread_cond_wait(ptr @wakeup, ptr @mutex)
  call i32 @pthread_mutex_unlock(ptr @mutex)
  br label %rested
}

; Runs a kernel on this thread alone if the pool is at work already, so a kernel may call this too.
define i64 @parallel(ptr %kernel, ptr %args, i64 %units, i64 %work) {
entry:
  %threads = load i64, ptr @threads
  %worthwhile = sdiv i64 %work, $grain
  %most = mul i64 %threads, 4
  %limit = call i64 @llvm.smin.i64(i64 %worthwhile, i64 %most)
  %chunks = call i64 @llvm.smin.i64(i64 %limit, i64 %units)
  %useful = call i64 @llvm.smin.i64(i64 %chunks, i64 %threads)
  %several = icmp sgt i64 %useful, 1
  br i1 %several, label %acquire, label %alone
acquire:
  %was_busy = atomicrmw xchg ptr @busy, i64 1 seq_cst
  %is_free = icmp eq i64 %was_busy, 0
  br i1 %is_free, label %post, label %alone
alone:
  %status = call i64 %kernel(ptr %args, i64 0, i64 %units)
  ret i64 %status
post:
  store ptr %kernel, ptr @job
  store ptr %args, ptr getelementptr (i64, ptr @job, i64 1)
  store i64 %units, ptr getelementptr (i64, ptr @job, i64 2)
  store i64 %chunks, ptr getelementptr (i64, ptr @job, i64 3)
  %mode = call i64 @float_mode()
  store i64 %mode, ptr getelementptr (i64, ptr @job, i64 4)
  store atomic i64 0, ptr @finished monotonic, align 8
  %word = shl i64 %chunks, 32
  store atomic i64 %word, ptr @unclaimed release, align 8
  %asleep = load atomic i64, ptr @sleepers seq_cst, align 8
  %any_asleep = icmp ne i64 %asleep, 0
  br i1 %any_asleep, label %wake, label %help
wake:
  call i32 @pthread_mutex_lock(ptr @mutex)
  store atomic i64 0, ptr @sleepers seq_cst, align 8
  call i32 @pthread_cond_broadcast(ptr @wakeup)
  call i32 @pthread_mutex_unlock(ptr @mutex)
  br label %help
help:
  %ran = call i1 @run_chunk(i1 true)
  br i1 %ran, label %help, label %wait
wait:
  %turn = phi i64 [0, %help], [%next, %pause], [0, %yield]
  %report = load atomic i64, ptr @finished seq_cst, align 8
  %done = and i64 %report, 4294967295
  %all = icmp eq i64 %done, %chunks
  br i1 %all, label %leave, label %pause
pause:
  $pause
  %next = add i64 %turn, 1
  %soon = icmp ult i64 %next, 256
  br i1 %soon, label %wait, label %yield
yield:
  call i32 @sched_yield()
  br label %wait
leave:
  store atomic i64 0, ptr @busy release, align 8
  %faults = lshr i64 %report, 32
  %faulted = call i64 @llvm.smin.i64(i64 %faults, i64 1)
  ret i64 %faulted
}

; ---- Timing. While @events is not null, each launch adds four words to it: its tag, thread, start and end. ----
; A tag is the address of a word that holds the address of the kernel.

@events = global ptr null, align 64
@event_count = global i64 0, align 64
@event_room = global i64 0, align 64

define internal void @record(ptr %events, ptr %tag, i64 %start) {
entry:
  %end = call i64 @now()
  %at = atomicrmw add ptr @event_count, i64 1 monotonic
  %room = load i64, ptr @event_room
  %fits = icmp slt i64 %at, %room
  br i1 %fits, label %write, label %done
write:
  %thread = call i64 @pthread_self()
  %address = ptrtoint ptr %tag to i64
  %tagged = insertelement <4 x i64> poison, i64 %address, i32 0
  %owned = insertelement <4 x i64> %tagged, i64 %thread, i32 1
  %started = insertelement <4 x i64> %owned, i64 %start, i32 2
  %event = insertelement <4 x i64> %started, i64 %end, i32 3
  %place = getelementptr <4 x i64>, ptr %events, i64 %at
  store <4 x i64> %event, ptr %place, align 8
  br label %done
done:
  ret void
}

; Runs a kernel on as many threads as its work is worth.
define i64 @run_all(ptr %tag, ptr %args, i64 %units, i64 %work) {
entry:
  %kernel = load ptr, ptr %tag
  %events = load ptr, ptr @events
  %untimed = icmp eq ptr %events, null
  br i1 %untimed, label %plain, label %timed
plain:
  %status = tail call i64 @parallel(ptr %kernel, ptr %args, i64 %units, i64 %work)
  ret i64 %status
timed:
  %start = call i64 @now()
  %result = call i64 @parallel(ptr %kernel, ptr %args, i64 %units, i64 %work)
  call void @record(ptr %events, ptr %tag, i64 %start)
  ret i64 %result
}

; Runs some units of a kernel on this thread.
define i64 @run_part(ptr %tag, ptr %args, i64 %begin, i64 %end) {
entry:
  %kernel = load ptr, ptr %tag
  %events = load ptr, ptr @events
  %untimed = icmp eq ptr %events, null
  br i1 %untimed, label %plain, label %timed
plain:
  %status = tail call i64 %kernel(ptr %args, i64 %begin, i64 %end)
  ret i64 %status
timed:
  %start = call i64 @now()
  %result = call i64 %kernel(ptr %args, i64 %begin, i64 %end)
  call void @record(ptr %events, ptr %tag, i64 %start)
  ret i64 %result
}

; ---- The entry from Python: launch(header, *arrays), a METH_FASTCALL builtin. ----
; The header is an int64 array: kernel, units, work, the flags that all arrays need, the count of sizes, the sizes,
; and a byte offset for each array. The kernel receives the sizes and then the arrays' addresses.

define internal ptr @data_of(ptr %objects, i64 %at) alwaysinline {
  %slot = getelementptr ptr, ptr %objects, i64 %at
  %array = load ptr, ptr %slot
  %field = getelementptr i8, ptr %array, i64 $data_offset
  %data = load ptr, ptr %field
  ret ptr %data
}

define ptr @launch(ptr %self, ptr %objects, i64 %count) {
entry:
  %header = call ptr @data_of(ptr %objects, i64 0)
  %kernel = load ptr, ptr %header
  %units_at = getelementptr i64, ptr %header, i64 1
  %units = load i64, ptr %units_at
  %work_at = getelementptr i64, ptr %header, i64 2
  %work = load i64, ptr %work_at
  %needed_at = getelementptr i64, ptr %header, i64 3
  %needed = load i64, ptr %needed_at
  %sizes_at = getelementptr i64, ptr %header, i64 4
  %sizes = load i64, ptr %sizes_at
  %words = getelementptr i64, ptr %header, i64 5
  %arrays = sub i64 %count, 1
  %total = add i64 %sizes, %arrays
  %args = alloca i64, i64 %total
  br label %test
test:
  %at = phi i64 [0, %entry], [%next, %put]
  %more = icmp ult i64 %at, %total
  br i1 %more, label %fetch, label %ready
fetch:
  %word_at = getelementptr i64, ptr %words, i64 %at
  %word = load i64, ptr %word_at
  %next = add i64 %at, 1
  %is_size = icmp ult i64 %at, %sizes
  br i1 %is_size, label %put, label %address
address:
  %object = sub i64 %next, %sizes
  %data = call ptr @data_of(ptr %objects, i64 %object)
  %base = ptrtoint ptr %data to i64
  %moved = add i64 %base, %word
  %slot = getelementptr ptr, ptr %objects, i64 %object
  %array = load ptr, ptr %slot
  %flags_at = getelementptr i8, ptr %array, i64 $flags_offset
  %narrow = load i32, ptr %flags_at
  %flags = zext i32 %narrow to i64
  %met = and i64 %flags, %needed
  %suits = icmp eq i64 %met, %needed
  br i1 %suits, label %put, label %done
put:
  %arg = phi i64 [%word, %fetch], [%moved, %address]
  %arg_at = getelementptr i64, ptr %args, i64 %at
  store i64 %arg, ptr %arg_at
  br label %test
ready:
  %brief = icmp slt i64 %work, $grain
  br i1 %brief, label %holding, label %releasing
holding:
  %quick = call i64 %kernel(ptr %args, i64 0, i64 %units)
  br label %done
releasing:
  %thread = call ptr @PyEval_SaveThread()
  %slow = call i64 @parallel(ptr %kernel, ptr %args, i64 %units, i64 %work)
  call void @PyEval_RestoreThread(ptr %thread)
  br label %done
done:
  %status = phi i64 [%quick, %holding], [%slow, %releasing], [$not_dense, %address]
  %stopped = icmp ne i64 %status, 0
  br i1 %stopped, label %why, label %return
why:
  ; A signal handler may have raised, in `poll` or in a call of a NumPy kernel.
  %error = call ptr @PyErr_Occurred()
  %raised = icmp ne ptr %error, null
  br i1 %raised, label %raise, label %return
raise:
  ret ptr null
return:
  %result = call ptr @PyLong_FromLongLong(i64 %status)
  ret ptr %result
}

; Runs Python's signal handlers every 50 ms; true if one of them raised. %deadline starts at 0.
define i1 @poll(ptr %deadline) {
entry:
  %time = call i64 @now()
  %due = load i64, ptr %deadline
  %early = icmp slt i64 %time, %due
  br i1 %early, label %fine, label %renew
renew:
  %later = add i64 %time, 50000000
  store i64 %later, ptr %deadline
  %first = icmp eq i64 %due, 0
  br i1 %first, label %fine, label %ask
ask:
  %state = call i32 @PyGILState_Ensure()
  %code = call i32 @PyErr_CheckSignals()
  call void @PyGILState_Release(i32 %state)
  %raised = icmp ne i32 %code, 0
  ret i1 %raised
fine:
  ret i1 false
}

@serial = global i64 0, align 64

define i64 @unique() {
  %last = atomicrmw add ptr @serial, i64 1 monotonic
  %next = add i64 %last, 1
  ret i64 %next
}

; ---- The heap: freed blocks by size class, eight classes to an octave, because fresh pages are slow. ----
; One call at a time holds it. Any other gets null, and goes straight to malloc.

@heap = global [$classes x ptr] zeroinitializer, align 64   ; the head of each class's list
@heap_bytes = global i64 0, align 64
@heap_taken = global i64 0, align 64

define ptr @heap_take() {
  %was_taken = atomicrmw xchg ptr @heap_taken, i64 1 acquire
  %is_mine = icmp eq i64 %was_taken, 0
  %heap = select i1 %is_mine, ptr @heap, ptr null
  ret ptr %heap
}

; Past the limit it is emptied, so that it follows the sizes that are in use now, and the system gets the pages.
define void @heap_give_back(ptr %heap) {
entry:
  %absent = icmp eq ptr %heap, null
  br i1 %absent, label %done, label %weigh
weigh:
  %held = load i64, ptr @heap_bytes
  %heavy = icmp sgt i64 %held, $most_heap_bytes
  br i1 %heavy, label %look, label %unlock
look:
  %class = phi i64 [0, %weigh], [%class, %drop], [%next, %onward]
  %head = getelementptr ptr, ptr %heap, i64 %class
  %box = load ptr, ptr %head
  %empty = icmp eq ptr %box, null
  br i1 %empty, label %onward, label %drop
drop:
  %following = load ptr, ptr %box
  store ptr %following, ptr %head
  call void @box_free(ptr %box)
  br label %look
onward:
  %next = add i64 %class, 1
  %more = icmp ult i64 %next, $classes
  br i1 %more, label %look, label %emptied
emptied:
  store i64 0, ptr @heap_bytes
  call i32 @return_pages(i64 0)
  br label %unlock
unlock:
  store atomic i64 0, ptr @heap_taken release, align 8
  br label %done
done:
  ret void
}

; ---- Boxes. A 64-byte header, then the data, aligned to 64. Header words: 0 references, 1 the block from ----
; malloc, 2 an owned box, 3 the owned rest of a list, 4 a plain word, 5 the size class, 6 the block's size,
; 7 an owned Python object, which holds the data if that is on another device.

define internal void @box_free(ptr %box) {
  %block_at = getelementptr i64, ptr %box, i64 1
  %block = load ptr, ptr %block_at
  call void @free(ptr %block)
  ret void
}

define ptr @box_new(ptr %heap, i64 %bytes) {
entry:
  %absurd = icmp ugt i64 %bytes, 281474976710656
  br i1 %absurd, label %none, label %classify
classify:
  %padded = add i64 %bytes, 127
  %zeros = call i64 @llvm.ctlz.i64(i64 %padded, i1 true)
  %shift = sub i64 60, %zeros
  %leading = lshr i64 %padded, %shift
  %steps = add i64 %leading, 1
  %size = shl i64 %steps, %shift
  %octaves = shl i64 %shift, 3
  %class = add i64 %octaves, %leading
  %absent = icmp eq ptr %heap, null
  br i1 %absent, label %fresh, label %look
look:
  %head = getelementptr ptr, ptr %heap, i64 %class
  %used = load ptr, ptr %head
  %empty = icmp eq ptr %used, null
  br i1 %empty, label %fresh, label %reuse
reuse:
  %following = load ptr, ptr %used
  store ptr %following, ptr %head
  call void @llvm.prefetch.p0(ptr %following, i32 0, i32 3, i32 1)
  %held = load i64, ptr @heap_bytes
  %left = sub i64 %held, %size
  store i64 %left, ptr @heap_bytes
  br label %clear
fresh:
  %block = call ptr @malloc(i64 %size)
  %failed = icmp eq ptr %block, null
  br i1 %failed, label %none, label %align
align:
  %address = ptrtoint ptr %block to i64
  %negated = sub i64 0, %address
  %gap = and i64 %negated, 63
  %new = getelementptr i8, ptr %block, i64 %gap
  %block_at = getelementptr i64, ptr %new, i64 1
  store ptr %block, ptr %block_at
  %class_at = getelementptr i64, ptr %new, i64 5
  store i64 %class, ptr %class_at
  %size_at = getelementptr i64, ptr %new, i64 6
  store i64 %size, ptr %size_at
  br label %clear
clear:
  %box = phi ptr [%used, %reuse], [%new, %align]
  store i64 1, ptr %box
  %links = getelementptr i64, ptr %box, i64 2
  store <2 x i64> zeroinitializer, ptr %links
  %word_at = getelementptr i64, ptr %box, i64 4
  store i64 0, ptr %word_at
  %object_at = getelementptr i64, ptr %box, i64 7
  store ptr null, ptr %object_at
  ret ptr %box
none:
  ret ptr null
}

; A count is atomic only if the box may be %shared with a call on another thread.
define ptr @box_retain(ptr %box, i64 %shared) {
entry:
  %absent = icmp eq ptr %box, null
  br i1 %absent, label %done, label %choose
choose:
  %is_private = icmp eq i64 %shared, 0
  br i1 %is_private, label %private, label %count
private:
  %had = load i64, ptr %box
  %more = add i64 %had, 1
  store i64 %more, ptr %box
  br label %done
count:
  atomicrmw add ptr %box, i64 1 monotonic
  br label %done
done:
  ret ptr %box
}

; Empties a slot, and releases what it held.
define void @slot_clear(ptr %heap, ptr %slot, i64 %shared) {
entry:
  %box = load ptr, ptr %slot
  %absent = icmp eq ptr %box, null
  br i1 %absent, label %done, label %peek
peek:
  store ptr null, ptr %slot
  %owners = load atomic i64, ptr %box acquire, align 8
  %alone = icmp eq i64 %owners, 1
  br i1 %alone, label %destroy, label %choose
choose:
  %is_private = icmp eq i64 %shared, 0
  br i1 %is_private, label %private, label %count
private:
  %fewer = sub i64 %owners, 1
  store i64 %fewer, ptr %box
  br label %done
count:
  %had = atomicrmw sub ptr %box, i64 1 acq_rel
  %last = icmp eq i64 %had, 1
  br i1 %last, label %destroy, label %done
destroy:
  tail call void @box_destroy(ptr %heap, ptr %box, i64 %shared)
  ret void
done:
  ret void
}

; For a box that nothing refers to. It goes along a list in a loop, which a long one needs.
define internal void @box_destroy(ptr %heap, ptr %start, i64 %shared) {
entry:
  br label %destroy
destroy:
  %box = phi ptr [%start, %entry], [%rest, %peek], [%rest, %count]
  %object_at = getelementptr i64, ptr %box, i64 7
  %object = load ptr, ptr %object_at
  %is_plain = icmp eq ptr %object, null
  br i1 %is_plain, label %unlink, label %disown
disown:
  %state = call i32 @PyGILState_Ensure()
  call void @Py_DecRef(ptr %object)
  call void @PyGILState_Release(i32 %state)
  br label %unlink
unlink:
  %item_at = getelementptr i64, ptr %box, i64 2
  %item = load ptr, ptr %item_at
  %has_item = icmp ne ptr %item, null
  br i1 %has_item, label %empty, label %emptied
empty:
  call void @slot_clear(ptr %heap, ptr %item_at, i64 %shared)
  br label %emptied
emptied:
  %rest_at = getelementptr i64, ptr %box, i64 3
  %rest = load ptr, ptr %rest_at
  %no_heap = icmp eq ptr %heap, null
  br i1 %no_heap, label %free, label %weigh
weigh:
  %held = load i64, ptr @heap_bytes
  %heavy = icmp sgt i64 %held, $most_heap_bytes
  br i1 %heavy, label %free, label %keep
keep:
  %class_at = getelementptr i64, ptr %box, i64 5
  %class = load i64, ptr %class_at
  %size_at = getelementptr i64, ptr %box, i64 6
  %size = load i64, ptr %size_at
  %head = getelementptr ptr, ptr %heap, i64 %class
  %following = load ptr, ptr %head
  store ptr %following, ptr %box
  store ptr %box, ptr %head
  %more = add i64 %held, %size
  store i64 %more, ptr @heap_bytes
  br label %destroyed
free:
  call void @box_free(ptr %box)
  br label %destroyed
destroyed:
  %is_end = icmp eq ptr %rest, null
  br i1 %is_end, label %done, label %peek
peek:
  %owners = load atomic i64, ptr %rest acquire, align 8
  %alone = icmp eq i64 %owners, 1
  br i1 %alone, label %destroy, label %choose
choose:
  %is_private = icmp eq i64 %shared, 0
  br i1 %is_private, label %private, label %count
private:
  %fewer = sub i64 %owners, 1
  store i64 %fewer, ptr %rest
  br label %done
count:
  %had = atomicrmw sub ptr %rest, i64 1 acq_rel
  %last = icmp eq i64 %had, 1
  br i1 %last, label %destroy, label %done
done:
  ret void
}

define void @box_release(ptr %heap, ptr %box) {
  %slot = alloca ptr
  store ptr %box, ptr %slot
  call void @slot_clear(ptr %heap, ptr %slot, i64 1)
  ret void
}

; Releases a box from outside any graph.
define void @box_drop(ptr %box) {
  %heap = call ptr @heap_take()
  call void @box_release(ptr %heap, ptr %box)
  call void @heap_give_back(ptr %heap)
  ret void
}
