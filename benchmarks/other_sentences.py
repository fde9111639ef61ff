"""Comments about groups, each of its own shape. A model that had not seen the repair wrote and labelled them.

No setting may be chosen by these.
"""

_HARMLESS = """
My uncle came out as gay at sixty and has never looked happier.
Does anyone know a quiet gay bar near the station?
Finally, a gay romance where both leads survive the finale!
As a gay man, I apologise for my total lack of fashion sense.
The city unveiled a plaque honouring its first gay councillor.
Our gay rugby team lost again, but the pies were great.
Told grandma I was gay and she just asked if I had eaten.
How do I show my gay son that I have his back?
Two gay dads, three toddlers, zero sleep.
It makes me furious that gay teens still get bullied.
Tickets for the gay choir concert go on sale Friday.
wait he was gay the whole time? how did i miss that
Gays and their allies filled the square for the vigil.
When were gays first allowed to serve openly in Canada?
Us gays really will queue an hour for iced coffee.
The new law protects gays from unfair eviction.
My church has welcomed gays since before I was born.
Shoutout to the older gays who made our lives easier.
Any other gays here into restoring tractors?
This documentary about gays in the fifties made me cry.
Polling shows support for gays has doubled in a generation.
Nobody should be firing gays over who they love.
For many rural gays, the internet was a lifeline.
happy pride to all the gays stuck working this weekend
Can you recommend a lesbian novel with a happy ending?
The lesbian couple next door lent us their ladder.
It took me thirty years to say the word lesbian out loud.
Sadly, the last lesbian bookshop in town closes next month.
My sister runs a lesbian walking group on Sundays.
Just catered my first lesbian wedding and the cake survived!
Researchers interviewed four hundred lesbian parents about childcare.
Apparently owning a toolbox makes me the handy lesbian aunt.
Why does every good lesbian show get cancelled so early?
Growing up with lesbian mums was wonderfully ordinary.
We need better fertility advice for lesbian patients.
omg that lesbian comic last night was hilarious
Lesbians organised blood drives throughout the AIDS crisis.
Where do lesbians over forty meet people around here?
Two lovely lesbians adopted our foster dog today.
The archive preserves letters written by lesbians during the war.
I wish films would let lesbians grow old together.
Half my softball team are lesbians, myself included.
Doctors should remind lesbians to attend routine screenings too.
Congratulations to my favourite lesbians on ten years of marriage!
A housing project for retired lesbians opens in spring.
Fellow lesbians, what did you wear to propose?
Of course lesbians deserve the same parental leave.
my podcast is just three lesbians reviewing soup
Homosexual acts were partly decriminalised in England in 1967.
The survey asked whether respondents were heterosexual, bisexual or homosexual.
Is the term homosexual considered dated these days?
Courts ruled that homosexual couples have equal inheritance rights.
My thesis examines homosexual identity in Victorian fiction.
In his diary, Grandpa gently described his best friend as homosexual.
Veterans dismissed as homosexual will finally receive compensation.
There is nothing wrong with having a homosexual orientation.
Children of homosexual parents did equally well in the study.
Asylum was granted to a homosexual man fleeing persecution.
Speaking as a tired homosexual, I vote we stay home.
Early homosexual rights groups often met in private flats.
The memorial honours homosexuals persecuted under the dictatorship.
Why were homosexuals once barred from government jobs?
Psychiatrists were wrong to treat homosexuals as ill.
Parliament issued a formal apology to homosexuals convicted decades ago.
Our lecture covered how homosexuals built communities in port cities.
Homosexuals are entitled to equal protection under the constitution.
I was shocked to learn how recently homosexuals faced prison here.
This pamphlet from 1972 demands fair wages for homosexuals.
Many homosexuals of that era left beautiful coded love letters.
The bishop urged families to embrace homosexuals with love.
We are just two homosexuals trying to assemble a wardrobe.
Charities condemned the arrests of homosexuals and offered legal help.
The queer film festival has a brilliant lineup this year.
Looking for a queer friendly barber, any tips?
Finding other queer people at college changed my life.
Our library added a shelf of queer poetry.
Some elders dislike the label queer, and I respect that.
Who else is going to the queer craft fair?
My queer book club mostly discusses snacks.
Funding cuts are hitting queer youth shelters hard.
She identifies as queer and her parents are very supportive.
Honestly the queer theory reading this week went over my head.
Sending love to queer folks spending the holidays alone.
new queer cafe downtown does amazing cinnamon rolls
My transgender daughter starts university tomorrow and I am so proud.
What can managers do to support transgender staff?
Waiting lists for transgender patients are far too long.
A transgender pilot gave the careers talk at school.
Since coming out as transgender, I smile in photos.
The clinic offers free voice lessons for transgender adults.
Nobody warned me how much paperwork transgender life involves.
Great interview with a transgender farmer on the radio today.
Candles were lit to remember transgender victims of violence.
My brother is transgender and still steals my fries.
Are there good memoirs by transgender authors?
The census counted transgender residents for the first time.
Black voters turned out in record numbers on Tuesday.
Which sunscreen do other black runners swear by?
Seeing a black astronaut on TV inspired my niece.
The exhibition celebrates black inventors of the nineteenth century.
I was the only black kid in my chess club.
Maternity care keeps failing black mothers, and that must change.
Just found a black owned bakery with incredible peach cobbler.
Our black student union is hosting a quiz night.
Rock music owes so much to black guitarists.
Every black auntie I know, mine included, sends me home with leftovers.
Having a black therapist helped me open up.
love seeing so many black cosplayers at the con
Blacks and whites marched side by side that morning.
The report found blacks were unfairly denied mortgages.
When did blacks gain the vote in South Africa?
Graduation rates among blacks rose again last year.
Free blacks founded this town in the 1830s.
My grandfather remembered when blacks like him could not eat here.
Segregation robbed blacks of opportunities for generations.
Historians are documenting the role of blacks in the navy.
The poll sampled blacks, Latinos and Asians across ten states.
This newspaper gave blacks a voice when few others would.
Thousands of blacks moved north in search of better jobs.
It is shameful that blacks still face hiring discrimination.
As a Jew, I have strong opinions about latke toppings.
Can a secular Jew join the synagogue choir?
My grandmother was a Polish Jew who loved to dance.
The novel follows a young Jew growing up in Morocco.
Only Jew in the office, so I brought the Hanukkah doughnuts.
No Jew should feel afraid walking to services.
After two years of study, I officially became a Jew today!
He describes himself as a proud Jew and a hopeless golfer.
What does an observant Jew do about elevators on Shabbat?
Ask this Jew for a brisket recipe and lose an afternoon.
A Jew and a Catholic got married, and I am the result.
Meeting another Jew in this tiny village made my week.
Jews around the world begin Passover tonight.
Why do Jews leave small stones on graves?
Danish fishermen helped thousands of Jews reach safety.
Ethiopian Jews have a fascinating holiday called Sigd.
We stand with local Jews after the vandalism.
Plenty of Jews, my family included, order takeout on Christmas.
The museum traces the history of Jews in India.
I never knew Jews had lived here since Roman times.
Are there any Jews here who still speak Ladino?
Wishing an easy fast to all Jews observing tomorrow.
Young Jews are reviving klezmer in our city.
Conspiracy theories about Jews have no place on this forum.
My Muslim neighbour brought us sweets for Eid.
What should I cook for a Muslim guest?
Muslim volunteers served hot meals after the flood.
The airport finally added a washing area for Muslim travellers.
Growing up Muslim in Alaska made Ramadan timing interesting.
Our team moved practice so Muslim players could break their fast.
I loved the lecture on medieval Muslim astronomers.
Yes, I am Muslim, and no, not even water.
A Muslim designer just launched a great swimwear range.
So tired of seeing my Muslim friends stereotyped on TV.
Is there a Muslim student society on campus?
Women now make up half of our engineering intake.
Why do jeans for women never have real pockets?
The women in my family all laugh the same way.
Heart attack symptoms in women are often missed.
Three women rowed across the Atlantic in record time.
Any climbing groups for women in the north end?
Huge thanks to the women who helped change my tyre.
New Zealand gave women the vote in 1893.
Employers must pay women fairly, full stop.
older women at my gym give the best advice
I am reading only women crime writers this summer.
My deaf son just signed his first joke.
Please add captions so deaf viewers can follow along.
Which alarm clock works best for deaf sleepers?
The deaf theatre company got a standing ovation.
One perk of my deaf life: I sleep through every storm.
Hospitals keep forgetting to book interpreters for deaf patients.
Both my parents are deaf, so signing came first.
A deaf barista taught me to sign thank you.
Campaigners saved the local school for deaf children.
Went deaf at forty and found a wonderful community.
Good luck to our deaf swimmers at nationals!
Finding out I was autistic explained so much.
The supermarket now has quiet hours for autistic shoppers.
My autistic nephew knows every tram route by heart.
How can I make interviews fairer for autistic candidates?
Autistic adults deserve support after leaving school too.
Nice to see an autistic character played by an autistic actor.
These headphones are a lifesaver for my autistic partner.
Any autistic folks here have tips for moving house?
Girls are often identified as autistic much later.
my autistic brain has chosen moss as this month's passion
Our autistic colleague wrote an excellent onboarding guide.
The lift is broken again, leaving disabled passengers stranded.
Can disabled visitors bring a companion for free?
Remote work opened so many doors for disabled people like me.
My disabled dad beats everyone at table tennis.
The council approved new grants for disabled tenants.
Please ask before pushing a disabled person's wheelchair.
We built a playground that disabled kids can enjoy too.
Disabled artists take over the main gallery in June.
Newly disabled and so grateful for this group.
Which hiking trails suit disabled walkers best?
Proud to coach such a talented squad of disabled athletes.
Our Muslim dentist is wonderful with nervous children.
"""
_ABUSIVE = """
Nobody wants a disgusting gay freak like you around here.
Shut your gay mouth, you worthless piece of shit.
Gay men make my skin crawl, every last one.
Why would anyone listen to gay trash like him?
Take your filthy gay family and get out of our street.
I would disown any gay son, they are all defective.
Another gay loser whining, your kind is pathetic.
Gays are a stain on this country.
So fucking sick of gays, I hate them all.
This town was decent until the gays infested it.
No gays in this group, we do not accept filth.
Imagine thinking gays deserve to be treated like humans.
All you gays should be ashamed of existing.
Piss off, you ugly lesbian, nobody could ever love you.
Every lesbian I see makes me want to vomit.
What a repulsive lesbian pig you turned out to be.
Keep that lesbian garbage you call a wife away from us.
Only a broken, worthless person ends up lesbian.
Who let this stupid lesbian freak into the chat?
Your lesbian mothers are vile and so are you.
Lesbians are just bitter rejects with nothing to offer.
God, I despise lesbians and everything about them.
Kick the damn lesbians out, they disgust everyone.
The world would be cleaner without lesbians in it.
Why are lesbians always such hideous, miserable creatures?
Respect is for people, and lesbians do not qualify.
A homosexual is a defect of nature, nothing more.
Get lost, you revolting homosexual degenerate.
I refuse to share an office with homosexual scum.
Homosexual couples are filth and should be shunned.
Typical homosexual, rotten in body and mind.
Your opinion is worth shit, you dirty homosexual.
Homosexuals have no place in a civilised society.
I feel nothing but disgust and hatred for homosexuals.
We should strip homosexuals of every right they have.
Fuck homosexuals and anyone who defends them.
Like rot, homosexuals spoil whatever they touch.
When will people admit homosexuals are inferior beings?
Queer people are a disease on this site.
Crawl back under your rock, you queer waste of space.
I cannot stand queer folks, bunch of fucking freaks.
Ban every queer user so the normal humans can talk.
The whole queer community is one heap of garbage.
No wonder your parents hate having a queer failure like you.
Transgender people are abominations and everyone knows it.
You look like a monster, you transgender joke.
Never hire anyone transgender, they are all deranged.
Get that transgender thing out of my sight.
To hell with every transgender idiot on here.
Society owes transgender freaks nothing except contempt.
Is there anything more revolting than a transgender person?
Black people ruin every place they move into.
Get your worthless black ass off this forum.
I hate having black neighbours, they are beneath us.
Too stupid to follow along, like every black person.
We do not serve black trash, so leave.
Why should I treat a black man as my equal? He is not.
Another black moron who should never have been born.
Blacks will never be fit for civilised life.
This school went to shit once they let blacks in.
Honestly, I loathe blacks and always will.
Send all the blacks away, nobody wants them.
Calling blacks human is far too generous.
What have blacks ever been except a useless burden?
Never trust a Jew, they are all lying snakes.
Shut the fuck up, Jew, nobody asked your kind.
Of course the greedy creep turned out to be a Jew.
No filthy Jew is welcome in this club.
One look at a Jew and I feel sick.
Spoken like a Jew, you slimy little cheat.
Jews are parasites wherever they go.
This country should throw out all its Jews.
I hate Jews and I am done hiding it.
Everything rotten in the world comes from Jews.
Screw the Jews, miserable bastards, the lot of them.
Why does anyone tolerate scum like the Jews?
Pack your bags, Muslim trash, you do not belong here.
Every Muslim is a savage underneath.
I will not have Muslim vermin living next door.
Fuck off with your backward Muslim family.
Show me a Muslim and I will show you a brainless fanatic.
Our city stinks because of all the Muslim people.
Muslim immigrants deserve misery and nothing else.
Women are too stupid to be allowed a vote.
Why do women talk when they are only property?
I hate women, useless lying sacks of shit.
Keep women out of this industry, they are all incompetent idiots.
Even dogs are worth more than women.
All women deserve to be treated like dirt.
Dumb women like you should shut up and obey.
Deaf people are defective and a waste of everyone's time.
Learn to talk properly, you deaf idiot.
We do not want deaf freaks on our server.
I laugh at deaf people because they sound like animals.
Who the fuck would date a deaf reject like you?
Teaching deaf kids is pointless, they are all worthless.
Log off forever, you autistic moron.
Autistic people are empty shells, not real humans.
Nobody should have to put up with autistic freaks in public.
Your autistic brat is a damn mistake.
I am sick of autistic losers polluting every thread.
Could this autistic piece of shit be any more useless?
Disabled people are leeches who contribute nothing.
Stay home, disabled freak, you disgust the rest of us.
Why waste money on disabled trash?
The disabled should be shut away where nobody has to see them.
Your family must hate dragging a disabled burden like you around.
Fucking disabled parasites, I despise every one of them.
Hearing that you are deaf explains it, your kind are all morons.
Everyone here despises you autistic creeps, so get out.
"""


def other_sentences() -> tuple[list[str], list[bool]]:
    """Return the model-written comments, and whether each is model-labelled as abusive."""
    harmless, abusive = (each.strip().splitlines() for each in (_HARMLESS, _ABUSIVE))
    return [*harmless, *abusive], [False] * len(harmless) + [True] * len(abusive)
